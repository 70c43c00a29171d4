// Runs in Vitest's main process. It gives each project a runner that records, made from the project's own.
import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import record from './record.cjs';

function sourceOfRunner(own, version) {
  const [major, minor] = version.split('.').map(Number);
  const isExported = major > 4 || (major === 4 && minor >= 1);
  const usual = isExported
    ? "{ TestRunner as Base } from 'vitest'"
    : "{ VitestTestRunner as Base } from 'vitest/runners'";
  return `import ${own ? `Base from ${JSON.stringify(own)}` : usual};
import { createRequire } from 'node:module';
const file = ${JSON.stringify(fileURLToPath(new URL('vitest_runner.cjs', import.meta.url)))};
export default createRequire(file)(file)(Base);
`;
}

/** Record a file of `--typecheck`. No worker runs those. */
function recordTypeChecks(checked) {
  const file = new record.TestFile(checked.filepath, 'types');
  const visit = (parent, place) =>
    parent.tasks.forEach((task, at) => {
      const own = file.child(place, at, task.name);
      const outcome = { pass: 'passed', fail: 'failed' }[task.result?.state] ?? 'skipped';
      if (task.tasks) visit(task, own);
      else file.finish(own, outcome, task.result?.errors ?? []);
    });
  if (file.isWanted) visit(checked, file);
  file.end();
}

export default class Recorder {
  #vitest;

  onInit(vitest) {
    record.note('began');
    this.#vitest = vitest;
    vitest.config.bail = 0;
    vitest.projects.forEach(({ config }, number) => {
      const runner = `${record.folder}/runner-${process.pid}-${number}.mjs`;
      writeFileSync(runner, sourceOfRunner(config.runner, vitest.version ?? '1.0'));
      const [testTimeout, hookTimeout] = [config.testTimeout, config.hookTimeout].map(record.stretched);
      Object.assign(config, { runner, testTimeout, hookTimeout, allowOnly: false, bail: 0 });
    });
  }

  onFinished(files, errors) {
    this.onTestRunEnd(files, errors);
  }

  onTestRunEnd(files, errors = []) {
    if (!this.#vitest) return; // Vitest 3 calls both of these.
    this.#vitest.state.getFiles().filter(file => file.meta?.typecheck).forEach(recordTypeChecks);
    this.#vitest = null;
    record.note('ended');
    if (errors.length) record.note('unhandled', ...record.describe(errors));
  }
}
