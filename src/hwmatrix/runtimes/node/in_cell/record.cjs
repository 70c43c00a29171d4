// Writes the record of the tests (see cell/suite.py) in the process that runs them, before each step happens.
//
// The journal beside it tells launch.cjs which process had what under way. A test's id is its file's id and
// its position in that file, so it is the same in each round even if its name is not.
'use strict';
const { openSync, readFileSync, writeSync } = require('fs'); // Tests may replace these later.
const { relative } = require('path');

const { stringify } = JSON;
const { pid } = process;
const clock = process.hrtime.bigint;
const top = process.env.HWMATRIX_NODE_TOP;
// Vitest may load this anew for each file, after the variable has been taken away.
const folder = (process[Symbol.for('hwmatrix round')] ??= process.env.HWMATRIX_NODE_ROUND);
const round = JSON.parse(readFileSync(`${folder}/round.json`, 'utf8'));
const done = new Set(round.done);
const record = openSync(round.record, 'a');
const journal = openSync(`${folder}/journal`, 'a');

const lines = steps => steps.map(step => `${stringify(step)}\n`).join('');
const write = (...steps) => writeSync(record, lines(steps));
const note = (...entry) => writeSync(journal, lines([entry]));
const isWithin = (id, outer) => id === outer || id.startsWith(`${outer}\t`);
const plain = text => String(text).replace(/\x1b\[[\d;]*m/g, '').replace(/\p{Surrogate}/gu, '?');

/** Return an error's first line, and its whole report with the causes. */
function describe(errors) {
  const reports = errors.map(error => {
    const chain = [];
    for (let each = error; each && chain.length < 8; each = each.cause) {
      const [stack, message] = [String(each.stack || ''), String(each.message || '')];
      chain.push(stack.includes(message) ? stack || each : `${message}\n${stack}`);
    }
    return chain.map(plain).join('\n[cause]: ');
  });
  const first = errors.length ? plain(errors[0]?.message || errors[0]).trim() : '';
  return [first.split('\n')[0].slice(0, 500), reports.join('\n').slice(0, 20000)];
}

class TestFile {
  #open = new Map();

  /** `project` tells apart the settings under which a tool runs one file several times. */
  constructor(path, project = '') {
    this.name = relative(top, path) + (project ? ` [${project}]` : '');
    this.id = `${round.command} ${this.name}`;
    this.isWanted = this.wants(this.id);
    if (this.isWanted) {
      if (!round.only) write(['start group', this.id, this.name, '']);
      write(['worker', pid, this.name]);
      note('open', pid, this.id, this.name, '');
    }
  }

  /** Describe a test by its parent, which may be this file, and its position in that. */
  child(parent, position, title) {
    return { id: `${parent.id}\t${position}`, name: `${parent.name}::${plain(title)}` };
  }

  /** Whether it must run in this round, for its own sake or to reach a test within it. */
  wants(id) {
    return !done.has(id) && (!round.only || isWithin(round.only, id) || isWithin(id, round.only));
  }

  #records(id) {
    return !done.has(id) && (!round.only || isWithin(id, round.only));
  }

  start({ id, name }) {
    if (!this.#records(id)) return;
    const parent = [...this.#open.keys()].filter(outer => isWithin(id, outer)).pop() ?? this.id;
    this.#open.set(id, { name, since: clock() });
    note('open', pid, id, name, parent);
    write(['start', id, name, parent], ['worker', pid, name]);
  }

  /** End a test, which need not have started. Without an outcome, it is to run again. */
  finish({ id, name }, outcome, errors = []) {
    if (!this.#records(id)) return;
    const seconds = this.#open.has(id) ? Number(clock() - this.#open.get(id).since) / 1e9 : 0;
    this.#open.delete(id);
    const result = outcome ? [['result', id, name, outcome, seconds, ...describe(errors)]] : [];
    write(...result, ['finish', id], ['worker', pid, [...this.#open.values()].pop()?.name ?? this.name]);
    note('close', pid, id, outcome);
  }

  /** Record what went wrong outside any test. The outcome is `unloadable` or `error`. */
  fail(outcome, errors, { id, name } = this) {
    write(['result', id, name, outcome, 0, ...describe(errors)]);
    note('failed');
  }

  end() {
    if (!this.isWanted) return;
    write(...(round.only ? [] : [['finish', this.id]]), ['worker', pid, '']);
    note('close', pid, this.id, round.only ? null : 'ended');
  }
}

/** Lengthen a test's time limit. A mask makes code many times slower, and that is no fault of the code. */
const stretched = limit => (limit > 0 && limit < 1e8 ? limit * 20 : limit);

module.exports = { TestFile, describe, folder, note, stretched };
