"""Node.js: its runtime, packages from npm, and the suites of `node --test`, Vitest and Jest."""
