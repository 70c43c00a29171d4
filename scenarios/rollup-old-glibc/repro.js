const { parse } = require('@rollup/rollup-linux-x64-gnu');

console.log(`parsed into ${parse('export const answer = 42;', false, false).length} bytes`);
