// Writes and parses JSON, and searches it with regular expressions.
const records = Array.from({ length: 5000 }, (_, id) => ({
  id,
  mail: `user${id}@host${id % 97}.example`,
  date: `20${10 + (id % 15)}-0${1 + (id % 9)}-${10 + (id % 18)}`,
  tags: ["red", "green", "blue"].slice(id % 3),
  place: { x: id / 7, y: id * 3 },
}));

let total = 0;
for (let round = 0; round < 150; round++) {
  const text = JSON.stringify(records);
  for (const record of JSON.parse(text)) {
    if (/^user\d*7@/.test(record.mail)) total += record.tags.length;
    total += record.date.replace(/(\d+)-(\d+)-(\d+)/, "$3.$2.$1").length;
  }
  for (const match of text.matchAll(/"(\w+)@(\w+)\.example"/g)) total += match[2].length;
}
console.log(total);
