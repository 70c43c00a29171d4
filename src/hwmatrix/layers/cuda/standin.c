/* The functions of the simulated CUDA libraries that must do more than return success.
 *
 * They describe one device, whose memory is the host's. No kernel ever runs. MAJOR and MINOR come
 * from the soname. standins.py exports from each library those that belong to it, and overrides
 * any that a scenario wants to fail.
 */
#include <stdlib.h>
#include <string.h>

#define API __attribute__((weak))

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, DRIVER_VERSION = 13000, CAPABILITY = 7 };
static const size_t DEVICE_BYTES = 8UL << 30;
static const char NAME[] = "hwmatrix simulated device";
static void *handle[4];

static int give(int *place, int value) {
    *place = value;
    return SUCCESS;
}

static int give_handle(void **place) {
    *place = handle;
    return SUCCESS;
}

static int allocate(void **place, size_t size) {
    return size > DEVICE_BYTES || !(*place = calloc(1, size + 1)) ? OUT_OF_MEMORY : SUCCESS;
}

static int release(void *memory) {
    free(memory);
    return SUCCESS;
}

static int copy(void *to, const void *from, size_t size) {
    memmove(to, from, size);
    return SUCCESS;
}

static int fill(void *to, int byte, size_t size) {
    memset(to, byte, size);
    return SUCCESS;
}

static int give_sizes(size_t *available, size_t *total) {
    *available = *total = DEVICE_BYTES;
    return SUCCESS;
}

/* The driver and the runtime number their device attributes alike. */
static int attribute(int which) {
    switch (which) {
    case 1 ... 4: return 1024;    /* threads in a block */
    case 5 ... 7: return 65535;   /* blocks in a grid */
    case 8: return 49152;         /* shared memory */
    case 10: return 32;           /* warp size */
    case 16: return 8;            /* multiprocessors */
    case 75: return CAPABILITY;
    default: return 0;
    }
}

API int cuInit(unsigned flags) { return SUCCESS; }
API int cuDriverGetVersion(int *version) { return give(version, DRIVER_VERSION); }
API int cuDeviceGetCount(int *count) { return give(count, 1); }
API int cuDeviceGet(int *device, int ordinal) { return give(device, 0); }
API int cuDeviceGetAttribute(int *value, int which, int device) { return give(value, attribute(which)); }
API int cuDeviceGetName(char *name, int size, int device) { return copy(name, NAME, size < sizeof NAME ? 0 : sizeof NAME); }
API int cuDeviceTotalMem_v2(size_t *bytes, int device) { return give_sizes(bytes, bytes); }
API int cuDevicePrimaryCtxRetain(void **context, int device) { return give_handle(context); }
API int cuCtxCreate_v2(void **context, unsigned flags, int device) { return give_handle(context); }
API int cuCtxSynchronize(void) { return SUCCESS; }
API int cuMemAlloc_v2(void **memory, size_t size) { return allocate(memory, size); }
API int cuMemFree_v2(void *memory) { return release(memory); }
API int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
API int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
API int cuGetErrorString(int error, const char **text) { return *text = "simulated error", SUCCESS; }
API int cuGetErrorName(int error, const char **text) { return *text = "CUDA_ERROR_SIMULATED", SUCCESS; }

API int cudaDriverGetVersion(int *version) { return give(version, DRIVER_VERSION); }
API int cudaRuntimeGetVersion(int *version) { return give(version, 1000 * MAJOR + 10 * MINOR); }
API int cudaGetDeviceCount(int *count) { return give(count, 1); }
API int cudaGetDevice(int *device) { return give(device, 0); }
API int cudaSetDevice(int device) { return SUCCESS; }
API int cudaDeviceSynchronize(void) { return SUCCESS; }
API int cudaGetLastError(void) { return SUCCESS; }
API const char *cudaGetErrorString(int error) { return error ? "simulated error" : "no error"; }
API int cudaDeviceGetAttribute(int *value, int which, int device) { return give(value, attribute(which)); }
API int cudaMemGetInfo(size_t *available, size_t *total) { return give_sizes(available, total); }
API int cudaMalloc(void **memory, size_t size) { return allocate(memory, size); }
API int cudaMallocHost(void **memory, size_t size) { return allocate(memory, size); }
API int cudaMallocManaged(void **memory, size_t size, unsigned flags) { return allocate(memory, size); }
API int cudaHostAlloc(void **memory, size_t size, unsigned flags) { return allocate(memory, size); }
API int cudaFree(void *memory) { return release(memory); }
API int cudaFreeHost(void *memory) { return release(memory); }
API int cudaMemcpy(void *to, const void *from, size_t size, int kind) { return copy(to, from, size); }
API int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) { return copy(to, from, size); }
API int cudaMemset(void *to, int byte, size_t size) { return fill(to, byte, size); }
API int cudaMemsetAsync(void *to, int byte, size_t size, void *stream) { return fill(to, byte, size); }
API int cudaStreamCreate(void **stream) { return give_handle(stream); }
API int cudaStreamCreateWithFlags(void **stream, unsigned flags) { return give_handle(stream); }
API int cudaStreamSynchronize(void *stream) { return SUCCESS; }
API void **__cudaRegisterFatBinary(void *binary) { return handle; }

/* Fills the leading fields, up to the compute capability. CUDA 10 put 32 bytes of ids after the name. */
static int describe_device(char *properties) {
    char *sizes = properties + (MAJOR >= 10 ? 288 : 256);
    int *capability = (int *)(sizes + 72);
    memset(properties, 0, (char *)(capability + 2) - properties);
    strcpy(properties, NAME);
    ((size_t *)sizes)[0] = DEVICE_BYTES;
    ((size_t *)sizes)[1] = attribute(8);
    ((int *)sizes)[5] = attribute(10);
    for (int which = 1; which <= 7; which++) ((int *)sizes)[7 + which] = attribute(which);
    return give(capability, CAPABILITY);
}

API int cudaGetDeviceProperties(char *properties, int device) { return describe_device(properties); }
API int cudaGetDeviceProperties_v2(char *properties, int device) { return describe_device(properties); }
