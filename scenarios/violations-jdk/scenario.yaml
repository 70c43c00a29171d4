title: violations-lib loads on JDK 11
frameworks: [violations-lib]
run: Repro.java
axes: [cpu, jdk]
only:
  - {cpu: host, jdk: ">=11"}
  - {cpu: cortex-a72, jdk: 21}
timeout: 120
expect: {output: '^loaded se\.bjurr\S+ on \w+$'}
known:
  - when: {framework: violations-lib@1.157.2, jdk: "<17"}
    exit_code: 1
    output: 'UnsupportedClassVersionError.*class file version 61'
    reason: That one release was compiled for JDK 17.
