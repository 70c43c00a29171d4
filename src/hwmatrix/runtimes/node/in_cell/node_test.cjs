// Records one file of `node --test`, in the process that Node starts for it.
//
// node:test has no hook that can leave a test out, and its reporters run late. But its tests are async
// resources, so the first one leads to their class.
'use strict';
const { createHook } = require('async_hooks');
const { resolve } = require('path');
const { TestFile, note, stretched } = require('./record.cjs');

delete process.env.HWMATRIX_NODE_ROUND;
const file = new TestFile(resolve(process.argv[1]));
if (!file.isWanted) process.exit(0);

const NOT_ONLY = "'only' option not set";
const places = new WeakMap();
const closed = new WeakSet();
const uncaught = [];
let [hasTests, hasFailed, hasEnded] = [false, false, false];

function placeOf(test) {
  if (!test.parent) return file;
  if (!places.has(test)) {
    places.set(test, file.child(placeOf(test.parent), test.childNumber ?? test.testNumber, test.name));
  }
  return places.get(test);
}

const isSuite = test => test.constructor.name === 'Suite';
const causeOf = error => (error?.code === 'ERR_TEST_FAILURE' && error.cause?.stack ? error.cause : error);

function close(test) {
  if (closed.has(test)) return;
  closed.add(test);
  if (test.filtered ? !test.filteredByName && !test.willBeFilteredByName?.() : test.message === NOT_ONLY) {
    file.fail('error', [`\`.only\` hides ${test.name}`]);
  }
  if (test.filtered) return;
  hasTests = true;
  const isFault = !test.passed && !test.isTodo;
  const isOfSubtests = test.error?.failureType === 'subtestsFailed';
  hasFailed ||= isFault;
  if (isSuite(test)) {
    if (isFault && !isOfSubtests) file.fail('error', [causeOf(test.error)], placeOf(test));
  } else if (isFault) {
    file.finish(placeOf(test), 'failed', [causeOf(test.error)]);
  } else if (test.skipped || test.isTodo) {
    file.finish(placeOf(test), 'skipped', test.message ? [test.message] : []);
  } else {
    file.finish(placeOf(test), 'passed');
  }
}

function adapt(Test) {
  const { run, postRun, addReadySubtest } = Test;
  Test.run = function () {
    if (!this.parent) {
      // Node runs the root last, for the file's `after` hooks.
      return run.apply(this, arguments).finally(() => (hasEnded ||= this.constructor.prototype === Test));
    }
    if (file.wants(placeOf(this).id)) {
      this.timeout = stretched(this.timeout);
      file.start(placeOf(this));
    } else {
      Object.assign(this, { fn() {}, skipped: true, expectedAssertions: undefined });
    }
    return run.apply(this, arguments);
  };
  // A test calls this once its outcome is settled, and before the next test starts.
  Test.addReadySubtest = function (test) {
    close(test);
    return addReadySubtest.apply(this, arguments);
  };
  Test.postRun = function () {
    hasEnded ||= !this.parent;
    return postRun.apply(this, arguments);
  };
}

const hook = createHook({
  init(id, type, trigger, resource) {
    if (type !== 'Test') return;
    hook.disable();
    adapt(Object.getPrototypeOf(resource));
  },
}).enable();

process.on('uncaughtExceptionMonitor', error => uncaught.push(error));
process.on('beforeExit', () => (hasEnded = true));
const { emit } = process; // A listener would come before those of Node, which settle the exit code.
process.emit = function (event) {
  const result = emit.apply(this, arguments);
  if (event === 'exit' && (hasEnded || uncaught.length)) {
    if (process.exitCode && (!hasFailed || !hasEnded)) {
      const errors = uncaught.length ? uncaught : [`it exited with ${process.exitCode}`];
      file.fail(hasTests ? 'error' : 'unloadable', errors);
    } else if (!hasTests && !process.exitCode) {
      const asserts = process.moduleLoadList.includes('NativeModule assert');
      note('script', file.id, file.name, asserts && !process.moduleLoadList.includes('NativeModule test'));
    }
    file.end();
  }
  return result;
};
