// Runs in Vitest's main process. It gives each project a runner that records, made from the project's own.
import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import record from './record.cjs';

function sourceOfRunner(own, version) {
  const [major, minor] = version.split('.').map(Number);
  const isExported = major > 4 || (major === 4 && minor >= 1);
  const usual = isExported ? "{ TestRunner as Base } from 'vitest'" : "{ VitestTestRunner as Base } from 'vitest/runners'";
  return `import ${own ? `Base from ${JSON.stringify(own)}` : usual};
import { createRequire } from 'node:module';
const file = ${JSON.stringify(fileURLToPath(new URL('vitest_runner.cjs', import.meta.url)))};
export default createRequire(file)(file)(Base);
`;
}

export default class Recorder {
  onInit(vitest) {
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

  /** An unhandled error fails the run, though it belongs to no test. */
  onTestRunEnd(files, errors = []) {
    if (errors.length) record.note('unhandled', ...record.describe(errors));
  }
}
