/* A libcuda.so.1 whose kernels do nothing. Its memory is the host's, and it copies at once.

   It is compiled against NVIDIA's headers, so each call takes what the real one takes. The build defines
   SM, VERSION and INTEGRATED, and a call newer than VERSION is left out, as it is from a real driver.
   If NULL_DRIVER_LOG names a file, it writes there what it is asked to run, load and pin. */

#include <cudaTypedefs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The header renames these to later versions of themselves. */
#undef cuEventElapsedTime
#undef cuGraphAddKernelNode
#undef cuGraphExecKernelNodeSetParams

/* Defines a call, with the type that NVIDIA has given it since that version of CUDA. */
#define CALL(name, since)                                  \
    _Static_assert(since <= VERSION, #name " is too new"); \
    __typeof__(*(PFN_##name##_v##since)0) name;            \
    CUresult name

#define SAY(...)                                                             \
    for (char *path = getenv("NULL_DRIVER_LOG"); path; path = NULL) {        \
        FILE *log = fopen(path, "a");                                        \
        fprintf(log, __VA_ARGS__), fputc('\n', log), fclose(log);            \
    }

#define NEW(handle) (*(handle) = calloc(1, 64), CUDA_SUCCESS)
#define FREE(handle) (free((void *)(handle)), CUDA_SUCCESS)

CALL(cuInit, 2000)(unsigned flags) { return CUDA_SUCCESS; }
CALL(cuDriverGetVersion, 2020)(int *version) { return *version = VERSION, CUDA_SUCCESS; }
CALL(cuDeviceGet, 2000)(CUdevice *device, int number) { return *device = number, CUDA_SUCCESS; }
CALL(cuDevicePrimaryCtxRetain, 7000)(CUcontext *context, CUdevice device) { return NEW(context); }
CALL(cuCtxSetCurrent, 4000)(CUcontext context) { return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

CALL(cuGetErrorName, 6000)(CUresult status, const char **name) {
    *name = status == CUDA_ERROR_NOT_SUPPORTED ? "CUDA_ERROR_NOT_SUPPORTED" : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuDeviceGetName, 2000)(char *name, int length, CUdevice device) {
    return snprintf(name, length, "a null GPU"), CUDA_SUCCESS;
}

CALL(cuDeviceGetAttribute, 2000)(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return *value = SM / 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return *value = SM % 10, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return *value = INTEGRATED, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return *value = 1 << 18, CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return *value = 8, CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

/* Memory. */

CALL(cuMemAlloc, 3020)(CUdeviceptr *address, size_t bytes) {
    return (*address = (CUdeviceptr)malloc(bytes)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CALL(cuMemHostAlloc, 2020)(void **address, size_t bytes, unsigned flags) {
    SAY("pinned %zu %d", bytes, flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    return *address = calloc(1, bytes), CUDA_SUCCESS;
}

CALL(cuMemHostRegister, 6050)(void *address, size_t bytes, unsigned flags) {
    SAY("registered %zu %d", bytes, flags == (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    return getenv("NULL_DRIVER_CANNOT_REGISTER") ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CALL(cuMemHostGetDevicePointer, 3020)(CUdeviceptr *mapped, void *address, unsigned flags) {
    return *mapped = (CUdeviceptr)address, CUDA_SUCCESS;
}

CALL(cuMemFree, 3020)(CUdeviceptr address) { return FREE(address); }
CALL(cuMemFreeHost, 2000)(void *address) { return FREE(address); }
CALL(cuMemHostUnregister, 4000)(void *address) { return CUDA_SUCCESS; }

CALL(cuMemsetD8Async, 3020)(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return memset((void *)to, value, bytes), CUDA_SUCCESS;
}

CALL(cuMemcpyAsync, 4000)(CUdeviceptr to, CUdeviceptr source, size_t bytes, CUstream stream) {
    return memcpy((void *)to, (void *)source, bytes), CUDA_SUCCESS;
}

#define ROW(copy, side, y)                                                                            \
    ((copy->side##MemoryType == CU_MEMORYTYPE_HOST     ? (char *)copy->side##Host                     \
      : copy->side##MemoryType == CU_MEMORYTYPE_DEVICE ? (char *)copy->side##Device : (char *)NULL) + \
     (copy->side##Y + y) * copy->side##Pitch + copy->side##XInBytes)

CALL(cuMemcpy2DAsync, 3020)(const CUDA_MEMCPY2D *copy, CUstream stream) {
    for (size_t y = 0; y < copy->Height; y++) memcpy(ROW(copy, dst, y), ROW(copy, src, y), copy->WidthInBytes);
    return CUDA_SUCCESS;
}

/* Streams and events. */

CALL(cuStreamCreate, 2000)(CUstream *stream, unsigned flags) {
    return flags == CU_STREAM_NON_BLOCKING ? NEW(stream) : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuStreamDestroy, 4000)(CUstream stream) { return FREE(stream); }
CALL(cuStreamSynchronize, 2000)(CUstream stream) { return CUDA_SUCCESS; }
CALL(cuStreamWaitEvent, 3020)(CUstream stream, CUevent event, unsigned flags) { return CUDA_SUCCESS; }
CALL(cuEventCreate, 2000)(CUevent *event, unsigned flags) { return NEW(event); }
CALL(cuEventDestroy, 4000)(CUevent event) { return FREE(event); }
CALL(cuEventSynchronize, 2000)(CUevent event) { return CUDA_SUCCESS; }
CALL(cuEventElapsedTime, 2000)(float *ms, CUevent earlier, CUevent later) { return *ms = 0.25f, CUDA_SUCCESS; }

CALL(cuEventRecord, 2000)(CUevent event, CUstream stream) {
    SAY("mark");
    return CUDA_SUCCESS;
}

/* Kernels. */

CALL(cuModuleLoadData, 2000)(CUmodule *module, const void *image) {
    const unsigned char *elf = image; /* e_flags names the GPU, in a byte that depends on the ELF's ABI */
    if (memcmp(elf, "\177ELF", 4)) return CUDA_ERROR_INVALID_IMAGE;
    SAY("loaded sm_%d", elf[8] < 8 ? elf[48] : elf[49]);
    return NEW(module);
}

CALL(cuModuleUnload, 2000)(CUmodule module) { return FREE(module); }

CALL(cuModuleGetFunction, 2000)(CUfunction *kernel, CUmodule module, const char *entry) {
    return *kernel = (CUfunction)module, CUDA_SUCCESS;
}

#define SAY_KERNEL(how, gx, gy, gz, bx, by, bz, shared, arguments, extra)                                 \
    SAY(how " %u,%u,%u %u,%u,%u %u %llu %d", gx, gy, gz, bx, by, bz, shared, *(CUdeviceptr *)arguments[0], \
        extra != NULL)

CALL(cuLaunchKernel, 4000)(CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                           unsigned bz, unsigned shared, CUstream stream, void **arguments, void **extra) {
    SAY_KERNEL("launch", gx, gy, gz, bx, by, bz, shared, arguments, extra);
    return CUDA_SUCCESS;
}

#if VERSION >= 11040 /* A graph is only its last node's number, against which the next node's order is checked. */

#define SAY_NODE(how, p)                                                                             \
    SAY_KERNEL(how, p->gridDimX, p->gridDimY, p->gridDimZ, p->blockDimX, p->blockDimY, p->blockDimZ, \
               p->sharedMemBytes, p->kernelParams, p->extra)

static CUresult append(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count) {
    size_t *last = (size_t *)graph;
    if (count != (*last > 0) || (count && (size_t)after[0] != *last)) return CUDA_ERROR_INVALID_VALUE;
    return *node = (CUgraphNode)++*last, CUDA_SUCCESS;
}

CALL(cuGraphAddKernelNode, 10000)(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                  const CUDA_KERNEL_NODE_PARAMS_v1 *kernel) {
    SAY_NODE("node", kernel);
    return append(node, graph, after, count);
}

CALL(cuGraphExecKernelNodeSetParams, 10010)(CUgraphExec graph, CUgraphNode node,
                                            const CUDA_KERNEL_NODE_PARAMS_v1 *kernel) {
    SAY_NODE("update", kernel);
    return CUDA_SUCCESS;
}

CALL(cuGraphInstantiateWithFlags, 11040)(CUgraphExec *ready, CUgraph graph, unsigned long long flags) {
    return NEW(ready);
}

CALL(cuGraphCreate, 10000)(CUgraph *graph, unsigned flags) { return NEW(graph); }
CALL(cuGraphDestroy, 10000)(CUgraph graph) { return FREE(graph); }
CALL(cuGraphExecDestroy, 10000)(CUgraphExec graph) { return FREE(graph); }

CALL(cuGraphLaunch, 10000)(CUgraphExec graph, CUstream stream) {
    SAY("graph");
    return CUDA_SUCCESS;
}

#endif
