title: With no worker threads, MXNet returns the same failed CUDA call as an error
source: https://github.com/apache/mxnet/issues/14317
frameworks: [mxnet-cu90, mxnet-cu112]
run: repro.py
axes: []
only: {cuda: simulated, cpu: host, os: debian-12} # glibc 2.41 refuses the executable stack of 1.3.1.
timeout: 120
cuda_errors: {cusolverDnCreate: 7}
env: {MXNET_ENGINE_TYPE: NaiveEngine}
expect:
  output: ['(?s)^MXNet returned an error: .*Create cusolver handle failed', '^the process survived$']
