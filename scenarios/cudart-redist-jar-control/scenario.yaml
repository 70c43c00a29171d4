title: Loading the redist jar's CUDA runtime first works round it
source: https://github.com/yukoba/TensorFlowJavaBugReport
frameworks: [tf-java-gpu-redist]
run: Workaround.java
axes: []
only: {cuda: none, cpu: host, jdk: 21}
timeout: 600
env: {TF_CPP_MIN_LOG_LEVEL: "0"}
expect:
  output: '^TF \S+ computed 3$'
  not_output: Could not find cuda drivers
