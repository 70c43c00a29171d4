// Every Node.js process of a suite loads this first. It finds out which part of a test tool the process is.
'use strict';
const { ChildProcess } = require('child_process');
const { realpathSync } = require('fs');
const { isMainThread } = require('worker_threads');

/** Note how each child process ended, unless this process stopped it. */
function watchChildren(note) {
  const { emit } = ChildProcess.prototype;
  ChildProcess.prototype.emit = function (event, code, signal) {
    if (event === 'exit' && !(this.killed && (signal === 'SIGTERM' || signal === 'SIGKILL'))) {
      note('died', this.pid, signal ?? `exit code ${code}`);
    }
    return emit.apply(this, arguments);
  };
}

/** A tool that stops at its first failure would leave tests out of the record. */
function withoutBail(words) {
  const isBail = word => /^(--bail(=.*)?|-b)$/.test(word);
  return words.filter((word, at) => !isBail(word) && !(isBail(words[at - 1]) && /^\d+$/.test(word)));
}

function programOf(path) {
  try {
    return realpathSync(path);
  } catch {
    return '';
  }
}

// What a test itself starts has no HWMATRIX_NODE_ROUND, and so is left alone.
if (process.env.HWMATRIX_NODE_ROUND) {
  const { note } = require('./record.cjs');
  const program = isMainThread ? programOf(process.argv[1]) : '';
  const [node, script, ...words] = process.argv;
  if (process.env.NODE_TEST_CONTEXT && isMainThread) {
    require('./node_test.cjs');
  } else if (/\/vitest\/vitest\.mjs$/.test(program)) {
    const shown = words.some(word => word.startsWith('--reporter')) ? [] : ['--reporter=default'];
    const ours = ['--run', ...shown, `--reporter=${__dirname}/vitest_reporter.mjs`];
    process.argv = [node, script, ...withoutBail(words).filter(word => word !== '--run'), ...ours];
  } else if (/\/jest(-cli)?\/bin\/jest\.js$/.test(program)) {
    process.argv = [node, script, '--bail=0', ...withoutBail(words)];
    process.env.HWMATRIX_JEST = process.pid;
  } else if (/tsc(\.js)?$/.test(program)) {
    // For `--typecheck`, Vitest has the compiler write into Vitest's own folder, which is read-only here.
    process.argv = process.argv.map(word => word.replace(/^\/opt\/.*(?=\/[^/]*\.tsbuildinfo$)/, __dirname));
  }
  if (process.env.HWMATRIX_JEST) require('./jest.cjs');
  if (!process.env.NODE_TEST_CONTEXT) watchChildren(note);
}
