const { sync } = require('@unrs/resolver-binding-linux-arm64-gnu');

console.log(`resolved to ${sync(__dirname, './repro').path}`);
