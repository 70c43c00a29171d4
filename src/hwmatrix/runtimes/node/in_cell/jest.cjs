// Records the files that Jest runs in this process, by wrapping jest-circus, its default test runner.
'use strict';
const { createHash } = require('crypto');
const { closeSync, openSync } = require('fs');
const Module = require('module');
const { TestFile, folder, note, stretched } = require('./record.cjs');

const jestId = process.env.HWMATRIX_JEST;
const RETRIES = Symbol.for('RETRY_TIMES');

/** Jest gives the file of a worker that died to another worker. That is for the next round. */
function isFirstTry(path, config) {
  const key = createHash('sha256').update(`${jestId} ${config.id ?? config.name} ${path}`).digest('hex');
  try {
    closeSync(openSync(`${folder}/${key}`, 'wx'));
    return true;
  } catch {
    return false;
  }
}

/** Return what Jest takes for a file with one skipped test. */
function skippedFile(testFilePath) {
  const title = 'not in this round';
  const test = { ancestorTitles: [], failureDetails: [], failureMessages: [], fullName: title, title };
  const counts = { numFailingTests: 0, numPassingTests: 0, numPendingTests: 1, numTodoTests: 0 };
  const snapshot = { added: 0, matched: 0, unchecked: 0, uncheckedKeys: [], unmatched: 0, updated: 0 };
  const testResults = [{ ...test, status: 'pending' }];
  return { ...counts, openHandles: [], skipped: true, snapshot, testFilePath, testResults };
}

function listener(file, environment) {
  const [places, toRetry] = [new Map(), new Map()];
  const errorsOf = test => test.errors.map(each => (Array.isArray(each) ? each[0] || each[1] : each));
  let hidden = 0;

  function collect(block, parent, isFocused, state) {
    for (const each of [...block.hooks, ...block.children]) each.timeout = stretched(each.timeout);
    block.children.forEach((child, position) => {
      const place = file.child(parent, position, child.name);
      const hasFocus = isFocused || child.mode === 'only';
      if (child.children) return collect(child, place, hasFocus, state);
      places.set(child, place);
      if (state.hasFocusedTests && !hasFocus && !child.mode) hidden++;
      if (!file.wants(place.id)) child.mode = 'skip';
    });
  }

  return (event, state) => {
    const { test } = event;
    if (event.name === 'run_start') {
      state.testTimeout = stretched(state.testTimeout);
      collect(state.rootDescribeBlock, file, false, state);
      if (hidden) file.fail('error', [`\`.only\` hides ${hidden} of its tests`]);
    } else if (event.name === 'test_start') {
      file.start(places.get(test));
    } else if (event.name === 'test_skip' || event.name === 'test_todo') {
      file.finish(places.get(test), 'skipped');
    } else if (event.name === 'test_done') {
      const errors = errorsOf(test);
      toRetry.delete(test);
      if (errors.length && test.invocations <= environment.global[RETRIES]) toRetry.set(test, errors);
      file.finish(places.get(test), toRetry.has(test) ? null : errors.length ? 'failed' : 'passed', errors);
    } else if (event.name === 'run_finish') {
      toRetry.forEach((errors, each) => file.finish(places.get(each), 'failed', errors));
    }
  };
}

function recording(runFile) {
  return async function (globalConfig, config, environment, runtime, path) {
    delete process.env.HWMATRIX_NODE_ROUND;
    delete environment.global.process.env.HWMATRIX_NODE_ROUND;
    const file = isFirstTry(path, config) && new TestFile(path, config.displayName?.name);
    if (!file?.isWanted) return skippedFile(path);
    const [own, ours] = [environment.handleTestEvent?.bind(environment), listener(file, environment)];
    environment.handleTestEvent = (event, state) => {
      ours(event, state);
      return own?.(event, state);
    };
    try {
      const result = await runFile.apply(this, arguments);
      if (result.testExecError) file.fail('error', [result.testExecError]);
      else if (!result.testResults.length) file.fail('unloadable', ['it has no test']);
      return result;
    } catch (error) {
      file.fail('unloadable', [error]);
      throw error;
    } finally {
      file.end();
    }
  };
}

const load = Module._extensions['.js'];
Module._extensions['.js'] = function (module, path) {
  load.apply(this, arguments);
  if (/\/jest-circus\/(build\/)?runner\.js$/.test(path)) {
    module.exports = recording(module.exports.default ?? module.exports);
  } else if (/\/jest-runner\/build\/index\.js$/.test(path)) {
    const { prototype } = module.exports.default;
    const { runTests } = prototype;
    prototype.runTests = function () {
      note('began');
      return runTests.apply(this, arguments).finally(() => note('ended'));
    };
  }
};
