/* Prints what a dynamically linked program finds in a cell: glibc, and the CUDA libraries' answers. */
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>

int main(void) {
    printf("glibc %s\n", gnu_get_libc_version());

    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*initialise)(unsigned) = driver ? dlsym(driver, "cuInit") : NULL;
    if (driver) printf("libcuda.so.1 cuInit %d\n", initialise ? initialise(0) : -1);

    static const char *runtimes[] = {"libcudart.so.11.0", "libcudart.so.12", "libcudart.so.13"};
    for (size_t i = 0; i < sizeof runtimes / sizeof *runtimes; i++) {
        void *runtime = dlopen(runtimes[i], RTLD_NOW);
        int (*count)(int *) = runtime ? dlsym(runtime, "cudaGetDeviceCount") : NULL, devices;
        if (runtime) printf("%s cudaGetDeviceCount %d\n", runtimes[i], count ? count(&devices) : -1);
    }
    return 0;
}
