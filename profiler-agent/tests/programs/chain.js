// Known chains of calls, each of which uses CPU until the process has had so many more seconds of it.
//
// A comment of the form `at: NAME` marks a line that the tests look for.

'use strict';

const vm = require('node:vm');
const { Worker, isMainThread, workerData } = require('node:worker_threads');

const [scenario, seconds] = isMainThread ? process.argv.slice(2) : workerData;

/** @returns {number} */
function used() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

// A compiler drops work whose result is not used.
let kept = 0;

/** @param {number} rounds */
function spin(rounds) {
  let sum = kept;
  for (let n = 0; n < rounds; n++) sum = (sum * 31 + n) | 0; // at: spin
  return (kept = sum);
}

/** @param {() => unknown} work */
function repeat(work) {
  for (const end = used() + Number(seconds); used() < end; ) {
    for (let n = 0; n < 100; n++) work();
  }
}

/** @param {number} rounds */
function größe(rounds) {
  const more = rounds + 1;
  return spin(more) + 1; // at: nested
}

class Shop {
  checkout() {
    const rounds = 2000;
    return größe(rounds) + 1; // at: method
  }
}
const shop = new Shop();

function buy() {
  return shop.checkout();
}

function revive() {
  return spin(20000);
}

function parse() {
  return JSON.parse('1', revive);
}

const letters = 'ab'.repeat(500);

function match() {
  return /(a|b)*c/.test(letters);
}

// A module that imports `m.f`, and exports a function `g` that calls it.
const header = '0061736d01000000' + '010401600000' + '020701016d01660000' + '03020100';
const wasm = new WebAssembly.Module(Buffer.from(`${header}070501016700010a08010600100010000b`, 'hex'));
const { g } = new WebAssembly.Instance(wasm, { m: { f: revive } }).exports;

function cross() {
  g();
}

/** @param {number} depth */
function descend(depth) {
  return depth > 0 ? descend(depth - 1) + 1 : spin(200000);
}

function dive() {
  descend(200);
}

async function load() {
  repeat(revive);
}

async function handle() {
  await null;
  await load();
}

function beside() {
  repeat(revive);
}

async function chains() {
  for (const work of [buy, parse, match, cross, dive]) repeat(work);
  await handle();
  new Worker(__filename, { workerData: ['beside', seconds] });
}

/** @param {() => number} made */
function even(made) {
  return made() + 1;
}

/** @param {() => number} made */
function odd(made) {
  return made() + 1;
}

// Function N is in file N, on line 1 + N % 7, and is called by `even` or `odd` as N says.
function churn() {
  for (let n = 1e6, end = used() + Number(seconds); used() < end; n++) {
    const body = 'let sum = 0; for (let n = 0; n < 3000; n++) sum = (sum * 31 + n) | 0; return sum';
    const source = `${'\n'.repeat(n % 7)}(function made_${n}() { ${body} })`;
    const made = vm.runInThisContext(source, `/made/${n}.js`);
    for (let round = 0; round < 100; round++) [even, odd][n % 2](made);
    if (n % 16 === 0) globalThis.gc();
  }
}

const run = { chains, beside, churn }[scenario];
if (isMainThread) {
  console.log();
  let turn = setImmediate(function wait() {
    spin(100000);
    turn = setImmediate(wait);
  });
  process.stdin.resume().on('end', () => {
    clearImmediate(turn);
    run();
  });
} else {
  run();
}
