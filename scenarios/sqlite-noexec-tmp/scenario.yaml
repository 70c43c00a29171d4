title: sqlite-jdbc opens a database where /tmp is mounted with noexec
frameworks: [sqlite-jdbc]
run: Repro.java
axes: [quirk]
expect: {output: '^SQLite \S+ computed 3$'}
known:
  - when: {quirk: noexec-tmp}
    kind: noexec-mount
    reason: The driver unpacks its native library into /tmp, and cannot load it from there.
