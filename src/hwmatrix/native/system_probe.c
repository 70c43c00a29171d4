/* Prints what a dynamically linked program finds in a cell: glibc, and the CUDA libraries' answers. */
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>

static void ask(void *library, const char *soname, const char *function) {
    int (*call)(int *) = dlsym(library, function), value = 0;
    if (!call) return;
    int status = call(&value);
    printf("%s %s %d %d\n", soname, function, status, value);
}

int main(void) {
    printf("glibc %s\n", gnu_get_libc_version());

    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (driver) {
        int (*initialise)(unsigned) = dlsym(driver, "cuInit");
        printf("libcuda.so.1 cuInit %d 0\n", initialise ? initialise(0) : -1);
        ask(driver, "libcuda.so.1", "cuDriverGetVersion");
        ask(driver, "libcuda.so.1", "cuDeviceGetCount");
    }
    static const char *runtimes[] = {"libcudart.so.11.0", "libcudart.so.12", "libcudart.so.13"};
    for (size_t i = 0; i < sizeof runtimes / sizeof *runtimes; i++) {
        void *runtime = dlopen(runtimes[i], RTLD_NOW);
        if (runtime) ask(runtime, runtimes[i], "cudaGetDeviceCount");
    }
    return 0;
}
