// Extends the runner in a worker of Vitest, so that it records each test.
'use strict';
const { TestFile } = require('./record.cjs');

const OUTCOMES = { pass: 'passed', fail: 'failed' };

module.exports = Base =>
  class extends Base {
    #file;
    #places = new Map();
    #started = new Set();
    #unfinished = new Set();
    #passWithNoTests = this.config.passWithNoTests;

    onBeforeCollect([path]) {
      delete process.env.HWMATRIX_NODE_ROUND;
      this.#file = new TestFile(path, this.config.name);
      this.config.passWithNoTests = this.#passWithNoTests || !this.#file.isWanted;
      return super.onBeforeCollect?.(...arguments);
    }

    importFile() {
      return this.#file.isWanted ? super.importFile(...arguments) : undefined;
    }

    onBeforeRunFiles(files) {
      const collect = (parent, place) => {
        this.#places.set(parent, place);
        const visit = (task, at) => collect(task, this.#file.child(place, at, task.name));
        if (parent.tasks) parent.tasks.forEach(visit);
        else if (this.#file.wants(place.id)) this.#unfinished.add(parent);
        else parent.mode = 'skip';
      };
      this.#places.clear();
      files.forEach(file => collect(file, this.#file));
      return super.onBeforeRunFiles?.(...arguments);
    }

    async onBeforeRunTask(test) {
      await super.onBeforeRunTask?.(...arguments);
      // No hook tells of a test that skips itself.
      for (const each of this.#started) if (each.mode === 'skip') this.#finish(each);
      if (test.mode === 'run' || test.mode === 'queued') {
        if (test.result?.state === 'fail') return this.#finish(test);
        this.#started.add(test);
        this.#file.start(this.#places.get(test));
      } else {
        this.#finish(test);
      }
    }

    #finish(test) {
      this.#started.delete(test);
      if (!this.#unfinished.delete(test)) return;
      const { state, errors, note } = test.result ?? {};
      const reasons = state === 'fail' ? (errors ?? []) : note ? [note] : [];
      this.#file.finish(this.#places.get(test), OUTCOMES[state] ?? 'skipped', reasons);
    }

    async onAfterRunTask(test) {
      await super.onAfterRunTask?.(...arguments);
      this.#finish(test);
    }

    async onAfterRunFiles() {
      await super.onAfterRunFiles?.(...arguments);
      [...this.#unfinished].forEach(test => this.#finish(test));
      for (const [task, place] of this.#places) {
        if (task.tasks && task.result?.errors?.length) {
          this.#file.fail(task.tasks.length ? 'error' : 'unloadable', task.result.errors, place);
        }
      }
      this.#file.end();
    }
  };
