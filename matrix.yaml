version: 1

frameworks:
  # The older product line. Its 1.15 came before tf-java's 0.3, so it has a name of its own.
  tensorflow:
    maven: ["org.tensorflow:tensorflow:{version}"]
    library_path: org/tensorflow/native/linux-x86_64/*.so*
  tf-java:
    - versions: ">=0.3,<0.4"
      maven:
        - org.tensorflow:tensorflow-core-api:{version}
        - org.tensorflow:tensorflow-core-api:{version}:linux-x86_64
        - org.bytedeco:javacpp:1.5.4:linux-x86_64
      javacpp_cache: true
    - versions: ">=0.4,<1"
      maven:
        - org.tensorflow:tensorflow-core-api:{version}
        - org.tensorflow:tensorflow-core-api:{version}:linux-x86_64
        - org.bytedeco:javacpp:1.5.6:linux-x86_64
      javacpp_cache: true
    - versions: ">=1"
      maven:
        - org.tensorflow:tensorflow-core-api:{version}
        - org.tensorflow:tensorflow-core-native:{version}:linux-x86_64
      javacpp_cache: true
  tf-java-gpu:
    maven:
      - org.tensorflow:tensorflow-core-api:{version}
      - org.tensorflow:tensorflow-core-native:{version}:linux-x86_64-gpu
    javacpp_cache: true
  tf-java-gpu-redist: # The same, with the 1.9 GB jar that is meant to bring CUDA along.
    maven:
      - org.tensorflow:tensorflow-core-api:{version}
      - org.tensorflow:tensorflow-core-native:{version}:linux-x86_64-gpu
      - org.bytedeco:cuda:12.3-8.9-1.5.10:linux-x86_64-redist
  spark-nlp: # Only the parts of Spark that loading a model touches, on upstream TensorFlow Java.
    maven:
      - {artifact: "com.johnsnowlabs.nlp:spark-nlp_2.12:{version}", exclude: "*:*"}
      - {artifact: "org.apache.spark:spark-core_2.12:3.4.4", exclude: "org.rocksdb:*"}
      - {artifact: "org.apache.spark:spark-sql_2.12:3.4.4", exclude: "*:*"}
      - {artifact: "org.apache.spark:spark-catalyst_2.12:3.4.4", exclude: "*:*"}
      - {artifact: "org.apache.spark:spark-mllib_2.12:3.4.4", exclude: "*:*"}
      - {artifact: "com.amazonaws:aws-java-sdk-core:1.12.500", exclude: "*:*"}
      - org.antlr:antlr4-runtime:4.9.3
      - org.tensorflow:tensorflow-core-api:0.4.0
      - org.tensorflow:tensorflow-core-api:0.4.0:linux-x86_64
      - org.bytedeco:javacpp:1.5.6:linux-x86_64
      - com.microsoft.onnxruntime:onnxruntime:1.19.2 # For 5.x.
      - commons-lang:commons-lang:2.6 # For 3.x.
  violations-lib:
    maven: ["se.bjurr.violations:violations-lib:{version}"]
  mxnet-cu90: # Its reproducer calls the C API, so the ancient NumPy that it pins is not needed.
    pip: ["mxnet-cu90=={version}"]
    no_deps: true
    apt: [libgomp1, libquadmath0] # Between them, MXNet's wheels need these and do not bundle them.
  mxnet-cu112:
    pip: ["mxnet-cu112=={version}"]
    no_deps: true
    apt: [libgomp1, libquadmath0]
  numpy:
    pip: ["numpy=={version}"]
  numpy-cp38: # The native files of two Arm wheels, since not every mirror of conda-forge has Python 3.8 for Arm.
    - versions: "1.19.0"
      arch: aarch64
      pip: []
      build: [pip, install, numpy==1.19.0, --target=dist/numpy-1.19.0, --platform=manylinux2014_aarch64,
              --python-version=3.8, --no-deps, --no-compile]
      files: ["dist/numpy-1.19.0/numpy/core/_multiarray_umath*.so", "dist/numpy-1.19.0/numpy.libs/*"]
    - versions: "1.19.2"
      arch: aarch64
      pip: []
      build: [pip, install, numpy==1.19.2, --target=dist/numpy-1.19.2, --platform=manylinux2014_aarch64,
              --python-version=3.8, --no-deps, --no-compile]
      files: ["dist/numpy-1.19.2/numpy/core/_multiarray_umath*.so", "dist/numpy-1.19.2/numpy.libs/*"]
  polars:
    pip: ["polars=={version}"]
  faiss:
    pip: ["faiss-cpu=={version}", "numpy==2.3.5"]
  pyarrow:
    pip: ["pyarrow=={version}"]
  onnxruntime-gpu:
    pip: ["onnxruntime-gpu=={version}"]
  opencv:
    pip: ["opencv-python-headless=={version}"]
    apt: [libxcb1] # 4.13.0.90 needs it, though it is headless.
  workerd:
    arch: aarch64
    npm: ["@cloudflare/workerd-linux-arm64@{version}"]
  rollup:
    npm: ["@rollup/rollup-linux-x64-gnu@{version}"]
  unrs-resolver:
    arch: aarch64
    npm: ["@unrs/resolver-binding-linux-arm64-gnu@{version}"]
  apache:
    apt: [apache2-bin]
  ruff:
    pip: ["ruff=={version}"]
  stringzilla:
    pip: ["stringzilla=={version}"]
  sqlite-jdbc:
    maven: ["org.xerial:sqlite-jdbc:{version}"]
  snappy-java: # Its native libraries alone, since no JDK that hwmatrix can fetch runs on musl.
    jar_libraries: ["org.xerial.snappy:snappy-java:{version}"]

matrix:
  cpu: [host, qemu64, Penryn, Nehalem, SandyBridge, IvyBridge, Haswell, cortex-a72, cortex-a55]
  cuda: [none, runtime@12, driver, driver+runtime@12, simulated]
  framework:
    - tensorflow@1.15.0
    - tf-java@0.3.2
    - tf-java@0.4.0
    - tf-java@1.0.0
    - tf-java-gpu@1.0.0
    - tf-java-gpu-redist@1.0.0
    - spark-nlp@3.4.4
    - spark-nlp@5.5.3
    - violations-lib@1.157.2
    - violations-lib@1.157.3
    - mxnet-cu90@1.3.1
    - mxnet-cu112@1.9.1
    - numpy@2.3.5
    - numpy@2.4.0
    - polars@0.19.7
    - polars@0.19.8
    - faiss@1.13.2
    - faiss@1.14.2
    - pyarrow@21.0.0
    - pyarrow@22.0.0
  jdk: [8, 11, 17, 21]
  python: [3.11]
  os: [debian-13, debian-12]
  exclude:
    - {framework: ["tf-java@>=1", "tf-java-gpu*"], jdk: 8} # They need JDK 11.
  include: # Each of these has machines of its own, which do not multiply the cells above.
    - {framework: [ruff@0.0.259, ruff@0.1.0], cpu: cortex-a76, quirk: [none, 16k-pages, 64k-pages]}
    - {framework: [numpy-cp38@1.19.0, numpy-cp38@1.19.2], cpu: neoverse-n1, python: 3.9, quirk: [none, 64k-pages]}
    - {framework: workerd@1.20251001.0, cpu: cortex-a72, node: 20, quirk: [none, 39-bit-addresses]}
    - {framework: [rollup@4.46.4, rollup@4.47.0], cpu: host, node: 22, os: [glibc-2.28, debian-13]}
    - {framework: [unrs-resolver@1.5.0, unrs-resolver@1.6.1], cpu: [cortex-a72, cortex-a55], node: 20}
    - {framework: [opencv@4.12.0.88, opencv@4.13.0.90], cpu: host, quirk: [none, fips]}
    - {framework: apache, cpu: host, quirk: [linux-3.10, linux-4.4]}
    - {framework: stringzilla@3.12.6, cpu: [SandyBridge, Haswell, "Haswell,-avx"]}
    - {framework: sqlite-jdbc@3.42.0.0, cpu: host, jdk: 21, quirk: [none, noexec-tmp]}
    - {framework: [snappy-java@1.1.10.7, snappy-java@1.1.10.8], cpu: host, os: [debian-13, musl-1.2]}
    - {framework: [onnxruntime-gpu@1.22.0, onnxruntime-gpu@1.23.0], cpu: host, gpu: [T4@470, H100, RTX-5090]}

profiles:
  default: # Three TensorFlow reports, in a few minutes.
    exclude:
      - framework: [tf-java-gpu-redist, spark-nlp, violations-lib, "mxnet-*", numpy, polars, faiss, pyarrow]
      - framework: [ruff, stringzilla, sqlite-jdbc, snappy-java, onnxruntime-gpu]
      - framework: [numpy-cp38, opencv, workerd, apache, rollup, unrs-resolver]
      - cpu: [qemu64, Penryn, IvyBridge, Haswell, "cortex-*"]
      - cuda: [driver, driver+runtime@12, simulated]
      - jdk: [11, 17]
      - os: debian-12
  smoke:
    only: {scenario: avx-less-vm, framework: tf-java@0.3.2, cpu: [Nehalem, SandyBridge], jdk: 8}
  nightly: {} # The whole matrix.
