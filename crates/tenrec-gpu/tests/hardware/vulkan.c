/* Lavapipe as a discrete GPU without Khronos' certificate. Like Metal under wgpu, it can drop a
 * submission's commands and still signal that they have finished. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

enum { DISCRETE_GPU = 2, DRIVER_PROPERTIES = 1000196000 };

int64_t submissions_before_kill = -1, objects_made;

typedef void *Lookup(void *, const char *);
typedef struct { uint32_t api, driver, vendor, device, type; } Properties;
typedef struct Chain { uint32_t type; struct Chain *next; } Chain;
typedef struct { Chain head; uint32_t id; char name[256], info[256]; uint32_t conformance; } Driver;
typedef struct {
  Chain head;
  uint32_t waits;
  void *wait_semaphores, *stages;
  uint32_t commands;
  void *command_buffers;
  uint32_t signals;
  void *signal_semaphores;
} Submission;

static void *lavapipe(const char *name) { return dlsym(dlopen("libvulkan_lvp.so", RTLD_NOW), name); }

static void (*real_properties)(void *, Properties *);
static void properties(void *gpu, Properties *answer) {
  real_properties(gpu, answer);
  answer->type = DISCRETE_GPU;
}

static void (*real_properties2)(void *, Chain *);
static void properties2(void *gpu, Chain *answer) {
  real_properties2(gpu, answer);
  ((Properties *)(answer + 1))->type = DISCRETE_GPU;
  for (; answer; answer = answer->next)
    if (answer->type == DRIVER_PROPERTIES) ((Driver *)answer)->conformance = 0;
}

static int (*real_submit)(void *, uint32_t, const Submission *, uint64_t);
static int submit(void *queue, uint32_t count, const Submission *submissions, uint64_t fence) {
  if (count != 1 || submissions_before_kill-- != 0) return real_submit(queue, count, submissions, fence);
  Submission killed = *submissions;
  killed.commands = 0;
  return real_submit(queue, 1, &killed, fence);
}

static int (*real_create_buffer)(void *, const void *, const void *, void *);
static int create_buffer(void *device, const void *info, const void *allocator, void *buffer) {
  objects_made++;
  return real_create_buffer(device, info, allocator, buffer);
}

static void (*real_fill_sets)(void *, uint32_t, const void *, uint32_t, const void *);
static void fill_sets(void *device, uint32_t writes, const void *written, uint32_t copies, const void *copied) {
  objects_made++;
  real_fill_sets(device, writes, written, copies, copied);
}

static Lookup *real_device_lookup, device_lookup;

static void *replaced(const char *name, void *found) {
#define REPLACE(vulkan_name, ours) \
  if (found && !strcmp(name, vulkan_name)) return real_##ours = found, ours;
  REPLACE("vkGetPhysicalDeviceProperties", properties)
  REPLACE("vkGetPhysicalDeviceProperties2", properties2)
  REPLACE("vkGetPhysicalDeviceProperties2KHR", properties2)
  REPLACE("vkGetDeviceProcAddr", device_lookup)
  REPLACE("vkQueueSubmit", submit)
  REPLACE("vkCreateBuffer", create_buffer)
  REPLACE("vkUpdateDescriptorSets", fill_sets)
  return found;
}

static void *device_lookup(void *device, const char *name) {
  return replaced(name, real_device_lookup(device, name));
}

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
  return replaced(name, ((Lookup *)lavapipe("vk_icdGetInstanceProcAddr"))(instance, name));
}

void *vk_icdGetPhysicalDeviceProcAddr(void *instance, const char *name) {
  return replaced(name, ((Lookup *)lavapipe("vk_icdGetPhysicalDeviceProcAddr"))(instance, name));
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
  return ((int (*)(uint32_t *))lavapipe("vk_icdNegotiateLoaderICDInterfaceVersion"))(version);
}
