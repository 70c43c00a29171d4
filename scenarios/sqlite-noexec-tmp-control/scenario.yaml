title: With org.sqlite.tmpdir set, sqlite-jdbc does not need /tmp
frameworks: [sqlite-jdbc]
run: Repro.java
axes: []
only: {quirk: noexec-tmp}
env: {JAVA_TOOL_OPTIONS: -Dorg.sqlite.tmpdir=/cell/home}
expect: {output: '^SQLite \S+ computed 3$'}
