/* The functions of the simulated CUDA libraries that must do more than return success.
 *
 * They describe one device, whose memory is the host's. No kernel ever runs. MAJOR and MINOR come
 * from the soname. standins.py exports from each library those that belong to it, and overrides
 * any that a scenario wants to fail.
 */
#include <stdlib.h>
#include <string.h>

#define API __attribute__((weak))

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_DIRECTION = 21, INVALID_DEVICE = 101 };
enum { DRIVER_VERSION = 13000, CAPABILITY = 7, LAST_COPY_KIND = 4 };
static const size_t DEVICE_BYTES = 8UL << 30;
static const char NAME[] = "hwmatrix simulated device";
static void *handle[4];
static __thread int last_error;

/* The runtime keeps each thread's last error until cudaGetLastError takes it. A success leaves it alone. */
int keep_error(int status) {
    if (status) last_error = status;
    return status;
}

/* There is only device 0. The runtime had another number for this error before CUDA 10.1. */
static int check_device(int device) {
    return keep_error(!device ? SUCCESS : MAJOR * 100 + MINOR < 1001 ? 10 : INVALID_DEVICE);
}

static int give(int *place, int value) {
    if (!place) return INVALID_VALUE;
    *place = value;
    return SUCCESS;
}

static int give_handle(void **place) {
    if (!place) return INVALID_VALUE;
    *place = handle;
    return SUCCESS;
}

static int allocate(void **place, size_t size) {
    if (!place) return INVALID_VALUE;
    return size > DEVICE_BYTES || !(*place = calloc(1, size + 1)) ? OUT_OF_MEMORY : SUCCESS;
}

static int release(void *memory) {
    free(memory);
    return SUCCESS;
}

static int copy(void *to, const void *from, size_t size) {
    if (size && !(to && from)) return INVALID_VALUE;
    memmove(to, from, size);
    return SUCCESS;
}

static int copy_of_kind(void *to, const void *from, size_t size, unsigned kind) {
    return kind > LAST_COPY_KIND ? INVALID_DIRECTION : copy(to, from, size);
}

static int give_name(char *name, int size) {
    if (!name || size <= 0) return INVALID_VALUE;
    strncpy(name, NAME, size)[size - 1] = 0;
    return SUCCESS;
}

static int fill(void *to, int byte, size_t size) {
    if (size && !to) return INVALID_VALUE;
    memset(to, byte, size);
    return SUCCESS;
}

static int give_sizes(size_t *available, size_t *total) {
    if (available) *available = DEVICE_BYTES;
    if (total) *total = DEVICE_BYTES;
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

API int cuInit(unsigned flags) { return flags ? INVALID_VALUE : SUCCESS; }
API int cuDriverGetVersion(int *version) { return give(version, DRIVER_VERSION); }
API int cuDeviceGetCount(int *count) { return give(count, 1); }
API int cuDeviceGet(int *device, int ordinal) { return ordinal ? INVALID_DEVICE : give(device, 0); }
API int cuDeviceGetAttribute(int *value, int which, int device) {
    return device ? INVALID_DEVICE : give(value, attribute(which));
}
API int cuDeviceGetName(char *name, int size, int device) { return device ? INVALID_DEVICE : give_name(name, size); }
API int cuDeviceTotalMem_v2(size_t *bytes, int device) { return device ? INVALID_DEVICE : give_sizes(bytes, bytes); }
API int cuDevicePrimaryCtxRetain(void **context, int device) { return device ? INVALID_DEVICE : give_handle(context); }
API int cuCtxCreate_v2(void **context, unsigned flags, int device) {
    return device ? INVALID_DEVICE : give_handle(context);
}
API int cuCtxSynchronize(void) { return SUCCESS; }
API int cuMemGetInfo_v2(size_t *available, size_t *total) { return give_sizes(available, total); }
API int cuMemAlloc_v2(void **memory, size_t size) { return size ? allocate(memory, size) : INVALID_VALUE; }
API int cuMemFree_v2(void *memory) { return release(memory); }
API int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
API int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return copy(to, from, size); }
API int cuGetErrorString(int error, const char **text) {
    return *text = error ? "simulated error" : "no error", SUCCESS;
}
API int cuGetErrorName(int error, const char **text) {
    return *text = error ? "CUDA_ERROR_SIMULATED" : "CUDA_SUCCESS", SUCCESS;
}

API int cudaDriverGetVersion(int *version) { return keep_error(give(version, DRIVER_VERSION)); }
API int cudaRuntimeGetVersion(int *version) { return keep_error(give(version, 1000 * MAJOR + 10 * MINOR)); }
API int cudaGetDeviceCount(int *count) { return keep_error(give(count, 1)); }
API int cudaGetDevice(int *device) { return keep_error(give(device, 0)); }
API int cudaSetDevice(int device) { return check_device(device); }
API int cudaDeviceSynchronize(void) { return SUCCESS; }
API int cudaPeekAtLastError(void) { return last_error; }
API int cudaGetLastError(void) { int error = last_error; last_error = SUCCESS; return error; }
API const char *cudaGetErrorName(int error) { return error ? "cudaErrorSimulated" : "cudaSuccess"; }
API const char *cudaGetErrorString(int error) { return error ? "simulated error" : "no error"; }
API int cudaDeviceGetAttribute(int *value, int which, int device) {
    return check_device(device) ?: keep_error(give(value, attribute(which)));
}
API int cudaMemGetInfo(size_t *available, size_t *total) { return keep_error(give_sizes(available, total)); }
API int cudaMalloc(void **memory, size_t size) { return keep_error(allocate(memory, size)); }
API int cudaMallocHost(void **memory, size_t size) { return keep_error(allocate(memory, size)); }
API int cudaMallocManaged(void **memory, size_t size, unsigned flags) { return keep_error(allocate(memory, size)); }
API int cudaHostAlloc(void **memory, size_t size, unsigned flags) { return keep_error(allocate(memory, size)); }
API int cudaFree(void *memory) { return keep_error(release(memory)); }
API int cudaFreeHost(void *memory) { return keep_error(release(memory)); }
API int cudaMemcpy(void *to, const void *from, size_t size, int kind) {
    return keep_error(copy_of_kind(to, from, size, kind));
}
API int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
    return keep_error(copy_of_kind(to, from, size, kind));
}
API int cudaMemset(void *to, int byte, size_t size) { return keep_error(fill(to, byte, size)); }
API int cudaMemsetAsync(void *to, int byte, size_t size, void *stream) { return keep_error(fill(to, byte, size)); }
API int cudaStreamCreate(void **stream) { return keep_error(give_handle(stream)); }
API int cudaStreamCreateWithFlags(void **stream, unsigned flags) { return keep_error(give_handle(stream)); }
API int cudaStreamSynchronize(void *stream) { return SUCCESS; }
API void **__cudaRegisterFatBinary(void *binary) { return handle; }

/* Fills the leading fields, up to the compute capability. CUDA 10 put 32 bytes of ids after the name. */
static int describe_device(char *properties) {
    if (!properties) return INVALID_VALUE;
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

API int cudaGetDeviceProperties(char *properties, int device) {
    return check_device(device) ?: keep_error(describe_device(properties));
}
API int cudaGetDeviceProperties_v2(char *properties, int device) {
    return check_device(device) ?: keep_error(describe_device(properties));
}
