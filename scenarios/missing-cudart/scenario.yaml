title: The GPU build of TensorFlow Java finds the CUDA runtime
source: https://github.com/yukoba/TensorFlowJavaBugReport
frameworks: [tf-java-gpu]
run: Repro.java
axes: [cuda, jdk]
exclude: [{cuda: simulated}, {cpu: "cortex-*"}]
timeout: 180
env: {TF_CPP_MIN_LOG_LEVEL: "0"}
expect:
  output: '^TF \S+ computed 3$'
  not_output: Could not find cuda drivers
known:
  - when: {cuda: {lacks: runtime}}
    exit_code: 0
    output: '(?s)cudart_stub\.cc:\d+\] Could not find cuda drivers.*^TF \S+ computed 3$'
    reason: Without libcudart.so.12 TensorFlow falls back to the CPU, and still exits with 0.
