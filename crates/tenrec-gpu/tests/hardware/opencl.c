/* OpenCL with two habits of NVIDIA's driver: a buffer gets its memory at its first use, and a
 * command can fail while those after it succeed. The rest comes from the real library. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

enum { ALLOCATION_FAILURE = -4, OUT_OF_RESOURCES = -5, MEM_SIZE = 0x1102, STATUS = 0x11d3 };

int64_t largest_buffer = INT64_MAX, kernels_before_failure = -1;
static int has_refused_argument;
static void *failed_event;

#define REAL(name) ((__typeof__(name) *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

int clGetMemObjectInfo(void *, unsigned, size_t, void *, size_t *);

static int is_refused(void *buffer) {
  size_t size = 0;
  clGetMemObjectInfo(buffer, MEM_SIZE, sizeof size, &size, NULL);
  return (int64_t)size > largest_buffer;
}

int clEnqueueWriteBuffer(void *queue, void *buffer, unsigned waits, size_t offset, size_t size,
                         const void *data, unsigned count, const void *after, void **event) {
  if (is_refused(buffer)) return ALLOCATION_FAILURE;
  return REAL(clEnqueueWriteBuffer)(queue, buffer, waits, offset, size, data, count, after, event);
}

int clSetKernelArg(void *kernel, unsigned index, size_t size, const void *value) {
  if (index == 0) has_refused_argument = 0;
  if (size == sizeof(void *)) has_refused_argument |= is_refused(*(void *const *)value);
  return REAL(clSetKernelArg)(kernel, index, size, value);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned axes, const size_t *offset,
                           const size_t *global, const size_t *local, unsigned count,
                           const void *after, void **event) {
  if (has_refused_argument) return ALLOCATION_FAILURE;
  int code =
      REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, count, after, event);
  if (kernels_before_failure-- == 0) failed_event = *event;
  return code;
}

int clGetEventInfo(void *event, unsigned name, size_t size, void *value, size_t *needed) {
  int code = REAL(clGetEventInfo)(event, name, size, value, needed);
  if (event == failed_event && name == STATUS && value) *(int *)value = OUT_OF_RESOURCES;
  return code;
}
