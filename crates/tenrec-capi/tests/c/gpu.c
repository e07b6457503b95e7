// GPUs from C, through OpenCL. Its few functions are declared here, so no header is needed.
#include <dlfcn.h>

#include "support.h"

#define CL(result, name, ...) ((result(*)())dlsym(opencl, #name))(__VA_ARGS__)

static int has_loaded_opencl(void) {
  return dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_NOLOAD) != NULL;
}

static void offer_opencl(void) {
  setenv("TENREC_BACKENDS", "opencl", 1);
  setenv("TENREC_SOFTWARE_GPUS", "1", 1);
}

static int is_on_gpu(TFE_TensorHandle *handle) {
  return strstr(GET(TFE_TensorHandleDeviceName(handle, st)), "GPU:0") != NULL;
}

CASE(drivers_load_only_when_a_gpu_is_named) {
  offer_opencl();
  TFE_Context *context = new_context(0, 0);
  EXPECT(take_last(execute(op_of(context, "Square", filled(2, 3), NULL))) == 9);
  EXPECT(!has_loaded_opencl());
  TFE_Op *op = op_of(context, "Square", filled(2, 3), NULL);
  DO(TFE_OpSetDevice(op, "GPU:0", st));
  TFE_TensorHandle *square = GET(execute(op));
  EXPECT(has_loaded_opencl() && is_on_gpu(square) && take_last(square) == 9);
  EXPECT(!strcmp(GET(TF_DeviceListType(GET(TFE_ContextListDevices(context, st)), 1, st)), "GPU"));
}

CASE(the_default_device_comes_from_the_environment) {
  offer_opencl();
  setenv("TENREC_DEVICE", "gpu", 1);
  TFE_TensorHandle *square = GET(execute(op_of(new_context(0, 0), "Square", filled(2, 3), NULL)));
  EXPECT(is_on_gpu(square) && take_last(square) == 9);
}

CASE(a_graph_runs_on_the_gpu_that_a_node_is_placed_on) {
  offer_opencl();
  // Too little for any tensor, which shows where the node ran.
  setenv("TENREC_GPU_MEMORY", "1", 1);
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = GET(TF_NewSession(graph, TF_NewSessionOptions(), st));
  TF_OperationDescription *node = TF_NewOperation(graph, "Placeholder", "x");
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  TF_Output x = {GET(TF_FinishOperation(node, st)), 0};
  for (int is_placed = 0; is_placed < 2; is_placed++) {
    node = TF_NewOperation(graph, "Square", is_placed ? "placed" : "unplaced");
    TF_AddInput(node, x);
    TF_SetDevice(node, is_placed ? "/device:GPU:0" : "");
    TF_Output y = {GET(TF_FinishOperation(node, st)), 0};
    TF_Tensor *input = filled_tensor(2, 3), *output;
    TF_SessionRun(session, NULL, &x, &input, 1, &y, &output, 1, NULL, 0, NULL, st);
    EXPECT(TF_GetCode(st) == (is_placed ? TF_RESOURCE_EXHAUSTED : TF_OK));
  }
}

CASE(a_hosts_buffer_and_image_are_squared_on_its_own_queue) {
  void *opencl = dlopen("libOpenCL.so.1", RTLD_NOW), *platform, *device;
  const uint64_t any_device = 0xffffffff, copied = 1 | 32;
  float numbers[3] = {1, 2, 3};
  EXPECT(!CL(int, clGetPlatformIDs, 1, &platform, NULL));
  EXPECT(!CL(int, clGetDeviceIDs, platform, any_device, 1, &device, NULL));
  void *cl = CL(void *, clCreateContext, NULL, 1, &device, NULL, NULL, NULL);
  void *queue = CL(void *, clCreateCommandQueue, cl, device, (uint64_t)0, NULL);
  void *buffer = CL(void *, clCreateBuffer, cl, copied, sizeof numbers, numbers, NULL);

  FAILS(TF_INVALID_ARGUMENT, Tenrec_NewHostGpuFromOpenCl(cl, NULL, st));
  FAILS(TF_INVALID_ARGUMENT, Tenrec_NewHostGpuFromGl(NULL, NULL, st));
  Tenrec_HostGpu *gpu = GET(Tenrec_NewHostGpuFromOpenCl(cl, queue, st));
  TFE_ContextOptions *options = TFE_NewContextOptions();
  Tenrec_ContextOptionsSetHostGpu(options, gpu);
  TFE_Context *context = GET(TFE_NewContext(options, st));
  TFE_TensorHandle *x = GET(Tenrec_NewTensorHandleFromOpenClBuffer(context, buffer, TF_FLOAT, DIMS(3), st));
  TFE_TensorHandle *square = GET(execute(op_of(context, "Square", x, NULL)));
  FAILS(TF_INVALID_ARGUMENT, Tenrec_TensorHandleCopyToOpenClImage(filled(1, 0), context, buffer, st));
  FAILS(TF_INVALID_ARGUMENT, Tenrec_TensorHandleCopyToGlBuffer(square, context, 1, st));
  DO(Tenrec_TensorHandleCopyToOpenClBuffer(square, context, buffer, st));
  EXPECT(!CL(int, clEnqueueReadBuffer, queue, buffer, 1, (size_t)0, sizeof numbers, numbers, 0, NULL, NULL));
  EXPECT(is_on_gpu(square) && numbers[0] == 1 && numbers[2] == 9);

  const unsigned rgba_floats[2] = {0x10b5, 0x10de};
  const size_t origin[3] = {0, 0, 0}, size[3] = {2, 1, 1}, zero = 0;
  float texels[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  void *image = CL(void *, clCreateImage2D, cl, copied, rgba_floats, size[0], size[1], zero, texels, NULL);
  x = GET(Tenrec_NewTensorHandleFromOpenClImage(context, image, 2, st));
  DO(Tenrec_TensorHandleCopyToOpenClImage(GET(execute(op_of(context, "Square", x, NULL))), context, image, st));
  EXPECT(!CL(int, clEnqueueReadImage, queue, image, 1, origin, size, zero, zero, texels, 0, NULL, NULL));
  EXPECT(!memcmp(texels, (float[]){1, 4, 0, 1, 25, 36, 0, 1}, sizeof texels));
  DO(Tenrec_ContextHandOver(context, gpu, st));
  Tenrec_DeleteHostGpu(gpu);
}
