version: 1

frameworks:
  # The older product line. Its 1.15 came before tf-java's 0.3, so it has a name of its own.
  tensorflow:
    maven: ["org.tensorflow:tensorflow:{version}"]
  tf-java:
    - versions: ">=0.3,<0.4"
      maven:
        - org.tensorflow:tensorflow-core-api:{version}
        - org.tensorflow:tensorflow-core-api:{version}:linux-x86_64
        - org.bytedeco:javacpp:1.5.4:linux-x86_64
    - versions: ">=0.4,<1"
      maven:
        - org.tensorflow:tensorflow-core-api:{version}
        - org.tensorflow:tensorflow-core-api:{version}:linux-x86_64
        - org.bytedeco:javacpp:1.5.6:linux-x86_64
    - versions: ">=1"
      maven:
        - org.tensorflow:tensorflow-core-api:{version}
        - org.tensorflow:tensorflow-core-native:{version}:linux-x86_64
  tf-java-gpu:
    maven:
      - org.tensorflow:tensorflow-core-api:{version}
      - org.tensorflow:tensorflow-core-native:{version}:linux-x86_64-gpu

matrix:
  cpu: [host, core2duo, Nehalem, SandyBridge, Haswell]
  cuda: [none, runtime@12]
  framework:
    - tensorflow@1.15.0
    - tf-java@0.3.2
    - tf-java@0.4.0
    - tf-java@1.0.0
    - tf-java-gpu@1.0.0
  jdk: [8, 11, 17, 21]
  os: [debian-13]
  exclude:
    - {framework: ["tf-java@>=1", "tf-java-gpu@>=1"], jdk: 8} # They need JDK 11.

profiles:
  default:
    exclude:
      - {cpu: [core2duo, Haswell]}
      - {jdk: [11, 17]}
  smoke:
    only: {scenario: avx-less-vm, framework: tf-java@0.3.2, cpu: [Nehalem, SandyBridge], jdk: 8}
  nightly: {} # The whole matrix.
