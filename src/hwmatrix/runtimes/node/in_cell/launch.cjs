// Runs a suite's commands. After a crash it runs the command for another round, with the tests that are left.
//
// A test tool loses the rest of a file when its worker dies, and some lose the whole run.
'use strict';
const { spawnSync } = require('child_process');
const fs = require('fs');

const MAX_CRASHES_IN_A_ROW = 50;
const record = process.env.HWMATRIX_TEST_RECORD;
const { commands, top } = JSON.parse(fs.readFileSync(`${__dirname}/plan.json`, 'utf8'));
const write = (...steps) => fs.appendFileSync(record, steps.map(step => `${JSON.stringify(step)}\n`).join(''));

const chosen = fs.existsSync(`${record}.chosen`) ? fs.readFileSync(`${record}.chosen`, 'utf8').split('\0') : [];
const done = new Set(chosen.map(marked => marked.slice(1)));
const scripts = [];
let [rounds, crashesInARow, hasFailure, hasTests, hasPass] = [0, 0, false, chosen.length > 0, false];

/** Run a command once, and return its exit status and the innermost things that were left under way. */
function runRound(command, only) {
  const folder = `${__dirname}/round-${++rounds}`;
  fs.mkdirSync(folder);
  fs.writeFileSync(`${folder}/journal`, '');
  fs.writeFileSync(`${folder}/round.json`, JSON.stringify({ record, command, only, done: [...done] }));
  if (rounds > 1) fs.writeSync(1, `\n[hwmatrix: round ${rounds} of the test runner]\n`);
  const NODE_OPTIONS = `--require ${__dirname}/preload.cjs ${process.env.NODE_OPTIONS ?? ''}`;
  const env = { ...process.env, NODE_OPTIONS, HWMATRIX_NODE_ROUND: folder, HWMATRIX_NODE_TOP: top };
  const [program, ...words] = commands[command];
  const ending = spawnSync(program, words, { env, stdio: ['ignore', 1, 2] });
  if (ending.error) fs.writeSync(2, `cannot start ${program}: ${ending.error.code}\n`);

  const journal = () => fs.readFileSync(`${folder}/journal`, 'utf8').split('\n').slice(0, -1).map(JSON.parse);
  const stopped = stopWorkers(underWay(journal()));
  const [entries, deaths, unhandled] = [journal(), new Map([[ending.pid, ending.signal]]), []];
  for (const [kind, ...rest] of entries) {
    if (kind === 'died') deaths.set(...rest);
    if (kind === 'script') scripts.push(rest);
    if (kind === 'unhandled') unhandled.push(rest);
    if (kind === 'failed' || rest[2] === 'failed') hasFailure = true;
    if (kind === 'close' && rest[2]) done.add(rest[1]);
    if (kind === 'close' && rest[2] && rest[2] !== 'ended') hasTests = true;
    if (kind === 'close' && rest[2] === 'passed') [hasPass, crashesInARow] = [true, 0];
  }
  const open = underWay(entries);
  const innermost = open.filter(({ id }) => !open.some(other => other.parent === id));
  // The workers that a tool stopped or left behind are not to blame, and their tests run again.
  const dead = innermost.filter(({ pid }) => deaths.has(pid));
  const unexplained = innermost.filter(({ pid }) => !stopped.has(pid));
  const suspects = [dead, unexplained, innermost].find(each => each.length) ?? [];
  if (unhandled.length && !suspects.length) {
    write(['result', `${command} unhandled`, 'unhandled errors', 'error', 0, ...unhandled[0]]);
    hasFailure = true;
  }
  const times = wanted => entries.filter(([kind]) => kind === wanted).length;
  if (times('began') > times('ended') && !suspects.length) {
    giveUp('the test tool ended before it had run every file');
  }
  for (const each of suspects) each.how = deaths.get(each.pid);
  return { status: ending.status ?? 1, suspects };
}

function giveUp(why) {
  write(['unfinished', why]);
  process.exit(1);
}

function underWay(entries) {
  const open = new Map();
  for (const [kind, pid, id, name, parent] of entries) {
    if (kind === 'open') open.set(`${pid} ${id}`, { pid, id, name, parent });
    if (kind === 'close') open.delete(`${pid} ${id}`);
  }
  return [...open.values()];
}

/** End the workers that outlived their tool, and return their ids. */
function stopWorkers(open) {
  const isAlive = pid => fs.existsSync(`/proc/${pid}/fd/0`) || fs.existsSync(`/proc/${pid}/fd/1`);
  const alive = new Set(open.map(({ pid }) => pid).filter(isAlive));
  for (const pid of alive) {
    try {
      process.kill(pid, 'SIGKILL');
    } catch {} // It has ended meanwhile.
  }
  return alive;
}

function markCrashed({ id, name, how }) {
  write(['result', id, name, 'crashed', 0, how ? `its process ended with ${how}` : '', ''], ['finish', id]);
  done.add(id);
  hasFailure = true;
  crashesInARow++;
}

/** Find out which of the tests that one process ran at once has killed it, by running each alone. */
function blame(command, pid, suspects) {
  const tests = suspects.filter(({ parent }) => parent);
  const again = suspects.length > 1 ? tests.flatMap(({ id }) => runRound(command, id).suspects) : [];
  const guilty = again.length ? again : suspects;
  guilty.forEach(markCrashed);
  write(['blame', pid, guilty.map(({ name }) => name)]);
}

function runCommand(command) {
  for (;;) {
    const { status, suspects } = runRound(command);
    if (!suspects.length) return status;
    for (const pid of new Set(suspects.map(each => each.pid))) {
      blame(command, pid, suspects.filter(each => each.pid === pid));
    }
    if (crashesInARow >= MAX_CRASHES_IN_A_ROW) {
      giveUp(`${crashesInARow} tests crashed with no pass between them`);
    }
  }
}

const statuses = commands.map((words, command) => runCommand(command));
// Node counts a file without tests as a pass. Such a file alone must not make a suite green unless it asserts.
for (const [id, name, asserts] of scripts) {
  const counts = hasPass || (asserts && !hasTests);
  write(['result', id, name, counts ? 'passed' : 'skipped', 0, counts ? '' : 'the file has no test', '']);
}
process.exitCode = statuses.find(Boolean) ?? Number(hasFailure);
write(['end', process.exitCode, 0]);
