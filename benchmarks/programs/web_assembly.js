// Assembles a WebAssembly module, whose one function calls itself and stores to memory, and runs it.
const [I32, FUNCTION_TYPE] = [0x7f, 0x60];
const [TYPES, FUNCTIONS, MEMORIES, EXPORTS, CODE] = [1, 3, 5, 7, 10];
const [IF, ELSE, END, CALL, GET, STORE, CONST] = [0x04, 0x05, 0x0b, 0x10, 0x20, 0x36, 0x41];
const [LESS, ADD, SUBTRACT] = [0x48, 0x6a, 0x6b];
const sized = (...bytes) => [bytes.length, ...bytes];
const section = (id, ...onlyEntry) => [id, ...sized(1, ...onlyEntry)];
const callWithLess = (amount) => [GET, 0, CONST, amount, SUBTRACT, CALL, 0];

const fibonacci = [
  ...[GET, 0, GET, 0, STORE, 0, 0],
  ...[GET, 0, CONST, 2, LESS],
  ...[IF, I32, GET, 0, ELSE, ...callWithLess(1), ...callWithLess(2), ADD, END],
];
const bytes = Uint8Array.from([
  ...Buffer.from("\0asm\x01\0\0\0"),
  ...section(TYPES, FUNCTION_TYPE, ...sized(I32), ...sized(I32)),
  ...section(FUNCTIONS, 0),
  ...section(MEMORIES, 0, 1),
  ...section(EXPORTS, ...sized(...Buffer.from("fibonacci")), 0, 0),
  ...section(CODE, ...sized(0, ...fibonacci, END)),
]);

const instance = new WebAssembly.Instance(new WebAssembly.Module(bytes));
let total = 0;
for (let round = 0; round < 300; round++) total += instance.exports.fibonacci(30);
console.log(total);
