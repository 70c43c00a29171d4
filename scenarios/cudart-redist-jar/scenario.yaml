title: TensorFlow Java finds the CUDA runtime in the redist jar
source: https://github.com/yukoba/TensorFlowJavaBugReport
frameworks: [tf-java-gpu-redist]
run: Repro.java
axes: []
only: {cuda: none, cpu: host, jdk: 21}
timeout: 600
env: {TF_CPP_MIN_LOG_LEVEL: "0", JAVA_TOOL_OPTIONS: -Dorg.bytedeco.javacpp.logger.debug=true}
expect:
  output: '^TF \S+ computed 3$'
  not_output: Could not find cuda drivers
known:
  - exit_code: 0
    output: '(?s)Failed to load for cudart@\.11\.0.*Could not find cuda drivers.*^TF \S+ computed 3$'
    reason: TensorFlow Java 1.0.0 preloads CUDA 11's names, while its TensorFlow opens CUDA 12's.
