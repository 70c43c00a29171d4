title: Spark NLP loads a BERT model with a small vocabulary
source: https://github.com/JohnSnowLabs/spark-nlp/issues/14277
frameworks: [spark-nlp]
run: Repro.java
axes: [cpu]
only: # An emulated cell takes minutes, so the control runs on the host alone.
  - {cpu: host, jdk: [8, 11]}
  - {cpu: [SandyBridge, Haswell], jdk: [8, 11], framework: "spark-nlp@>=5"}
timeout: 900
env: {SPARK_LOCAL_IP: 127.0.0.1}
expect: {output: '^loaded a vocabulary of 21128$'}
known:
  - when: {framework: "spark-nlp@>=5"}
    exit_code: 1
    output: 'indices\[0,11\] = 28937 is not in \[0, 21128\)'
    reason: The model is warmed up with fixed English token ids, which a smaller vocabulary lacks.
