// Wrong arguments give a status, and memory that a client can write stays apart from the model's.
#include "support.h"

static int releases;

static void count_release(void *data, size_t len, void *arg) { releases++; }

CASE(impossible_tensors_are_refused) {
  static _Alignas(64) float memory[4];
  EXPECT(!TF_AllocateTensor(TF_FLOAT, DIMS(-1), 4));
  EXPECT(!TF_AllocateTensor(TF_FLOAT, DIMS(1LL << 40, 1LL << 40), 4));
  EXPECT(!TF_AllocateTensor(TF_FLOAT, DIMS(1LL << 58), 1ULL << 60));
  EXPECT(!TF_AllocateTensor(TF_STRING, DIMS(2), sizeof(TF_TString)));
  EXPECT(!TF_AllocateTensor((TF_DataType)999, DIMS(1), 4));
  EXPECT(!TF_AllocateTensor(TF_FLOAT, (int64_t[]){1}, -1, 4));
  EXPECT(!TF_AllocateTensor(TF_FLOAT, (int64_t[]){1}, INT32_MAX, 4));
  EXPECT(!TF_NewTensor(TF_FLOAT, DIMS(-4), memory, 16, count_release, NULL));
  EXPECT(!TF_NewTensor(TF_FLOAT, DIMS(4), NULL, 16, count_release, NULL));
  EXPECT(releases == 2);
}

CASE(a_dimension_out_of_range_is_an_error) {
  TF_Tensor *tensor = filled_tensor(3, 0);
  EXPECT(TF_Dim(tensor, 1) == 3 && TF_Dim(tensor, 2) == -1 && TF_Dim(tensor, -1) == -1);
  TFE_TensorHandle *handle = wrap(tensor);
  FAILS(TF_INVALID_ARGUMENT, TFE_TensorHandleDim(handle, 2, st));
  FAILS(TF_INVALID_ARGUMENT, TFE_TensorHandleDim(handle, -1, st));
}

CASE(memory_may_be_misaligned_and_have_no_deallocator) {
  static _Alignas(64) char memory[128];
  TFE_Context *context = new_context(0, 0);
  for (int offset = 0; offset < 6; offset++) {
    char *data = memcpy(memory + offset, (float[]){1, 2, 3}, 12);
    TFE_TensorHandle *a = wrap(TF_NewTensor(TF_FLOAT, DIMS(2), data, 12, NULL, NULL));
    TFE_TensorHandle *b = GET(TFE_NewTensorHandleFromDeviceMemory(
        context, "CPU:0", TF_FLOAT, DIMS(2), data, 8, NULL, NULL, st));
    EXPECT(take_last(execute(op_of(context, "AddV2", a, b))) == 4);
    EXPECT(take_last(a) == 2 && take_last(b) == 2);
  }
}

CASE(wrong_attrs_and_inputs_fail_the_op) {
  for (int is_async = 0; is_async < 2; is_async++) {
    TFE_Context *context = new_context(is_async, 0);
    TFE_TensorHandle *x = filled(1, 2);
    TFE_Op *op = op_of(context, "Neg", NULL, NULL);
    FAILS(TF_INVALID_ARGUMENT, TFE_OpAddInput(op, NULL, st));
    FAILS(TF_INVALID_ARGUMENT, TFE_OpAddInputList(op, (TFE_TensorHandle *[]){x, NULL}, 2, st));
    FAILS(TF_INVALID_ARGUMENT, TFE_OpSetAttrShape(op, "shape", DIMS(-2), st));
    TFE_OpSetAttrType(op, "T", TF_INT32);
    TFE_OpAddInput(op, x, st);
    FAILS(TF_INVALID_ARGUMENT, execute(op));

    op = op_of(context, "Cast", x, NULL);
    TFE_OpSetAttrType(op, "DstT", (TF_DataType)999);
    FAILS(TF_INVALID_ARGUMENT, execute(op));
    op = op_of(context, "LeakyRelu", x, NULL);
    TFE_OpSetAttrString(op, "alpha", "a", 1);
    FAILS(TF_INVALID_ARGUMENT, execute(op));
    op = op_of(context, "Squeeze", x, NULL);
    TFE_OpSetAttrIntList(op, "squeeze_dims", NULL, -1);
    FAILS(TF_INVALID_ARGUMENT, execute(op));
    EXPECT(take_last(execute(op_of(context, "Neg", x, NULL))) == -2);
  }
}

CASE(an_absurd_output_exhausts_resources) {
  TFE_Context *context = new_context(0, 0);
  TF_Tensor *dims = TF_AllocateTensor(TF_INT64, DIMS(1), 8);
  *(int64_t *)TF_TensorData(dims) = 1LL << 56;
  TFE_TensorHandle *zero = wrap(TF_AllocateTensor(TF_FLOAT, NULL, 0, 4));
  FAILS(TF_RESOURCE_EXHAUSTED, execute(op_of(context, "Fill", wrap(dims), zero)));
}

static TFE_Op *of_floats(TFE_Op *op) {
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  return op;
}

CASE(a_client_cannot_overwrite_a_variable) {
  TFE_Context *context = new_context(0, 0);
  TFE_Op *op = of_floats(op_of(context, "VarHandleOp", NULL, NULL));
  DO(TFE_OpSetAttrShape(op, "shape", DIMS(1, 1), st));
  TFE_TensorHandle *variable = GET(execute(op));
  TF_Tensor *source = filled_tensor(1, 5);
  DO(execute(op_of(context, "AssignVariableOp", variable, GET(TFE_NewTensorHandle(source, st)))));
  *(float *)TF_TensorData(source) = 6;

  TFE_TensorHandle *read =
      GET(execute(of_floats(op_of(context, "ReadVariableOp", variable, NULL))));
  *(float *)TF_TensorData(GET(TFE_TensorHandleResolve(read, st))) = 7;
  *(float *)GET(TFE_TensorHandleDevicePointer(read, st)) = 8;
  EXPECT(take_last(execute(of_floats(op_of(context, "ReadVariableOp", variable, NULL)))) == 5);
}

CASE(a_context_from_a_session_shares_its_variables) {
  TF_Graph *graph = TF_NewGraph();
  TF_OperationDescription *node = TF_NewOperation(graph, "VarHandleOp", "v");
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  TF_SetAttrShape(node, "shape", DIMS(1, 1));
  TF_SetAttrString(node, "shared_name", "v", 1);
  TF_Output output = {GET(TF_FinishOperation(node, st)), 0};
  node = TF_NewOperation(graph, "ReadVariableOp", "read");
  TF_AddInput(node, output);
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  output.oper = GET(TF_FinishOperation(node, st));
  TF_Session *session = GET(TF_NewSession(graph, TF_NewSessionOptions(), st));

  TFE_Context *context = GET(TFE_NewContextFromSession(TFE_NewContextOptions(), session, st));
  TFE_Op *op = of_floats(op_of(context, "VarHandleOp", NULL, NULL));
  DO(TFE_OpSetAttrShape(op, "shape", DIMS(1, 1), st));
  TFE_OpSetAttrString(op, "shared_name", "v", 1);
  DO(execute(op_of(context, "AssignVariableOp", GET(execute(op)), filled(1, 5))));
  TF_Tensor *value;
  DO(TF_SessionRun(session, NULL, NULL, NULL, 0, &output, &value, 1, NULL, 0, NULL, st));
  EXPECT(take_last(wrap(value)) == 5);
}

CASE(a_write_between_runs_is_seen) {
  TFE_Context *context = new_context(0, 0);
  TF_Tensor *weights = filled_tensor(32, 1);
  TFE_TensorHandle *x = filled(32, 1), *w = GET(TFE_NewTensorHandle(weights, st));
  for (int round = 1; round < 4; round++) {
    ((float *)TF_TensorData(weights))[32 * 32 - 1] = round;
    EXPECT(take_last(execute(op_of(context, "MatMul", x, w))) == 31 + round);
  }
}

CASE(an_op_can_be_reset_and_outlive_its_context) {
  TFE_Context *context = new_context(0, 0);
  TFE_Op *op = op_of(context, "Neg", filled(1, 2), NULL);
  FAILS(TF_NOT_FOUND, TFE_OpReset(op, "NoSuchOp", NULL, st));
  EXPECT(!strcmp(GET(TFE_OpGetName(op, st)), "Neg"));
  DO(TFE_OpReset(op, "Square", "/cpu:0", st));
  EXPECT(!strcmp(GET(TFE_OpGetName(op, st)), "Square") &&
         GET(TFE_OpGetFlatInputCount(op, st)) == 0);
  EXPECT(!strcmp(GET(TFE_OpGetDevice(op, st)), "/device:CPU:0"));
  TFE_DeleteContext(context);
  DO(TFE_OpAddInput(op, filled(1, 3), st));
  EXPECT(take_last(execute(op)) == 9);
}

CASE(an_executor_keeps_its_error_until_it_is_cleared) {
  TFE_Context *context = new_context(0, 0);
  TFE_Executor *executor = TFE_NewExecutor(true, true, 0);
  EXPECT(!TFE_ExecutorIsAsync(TFE_ContextGetExecutorForThread(context)));
  TFE_ContextSetExecutorForThread(context, executor);
  EXPECT(TFE_ExecutorIsAsync(TFE_ContextGetExecutorForThread(context)));
  DO(execute(op_of(context, "AddV2", filled(2, 1), filled(3, 1))));
  FAILS(TF_INVALID_ARGUMENT, TFE_ExecutorWaitForAllPendingNodes(executor, st));
  FAILS(TF_INVALID_ARGUMENT, execute(op_of(context, "Neg", filled(1, 2), NULL)));
  TFE_ExecutorClearError(executor);
  TFE_DeleteExecutor(executor);
  EXPECT(take_last(execute(op_of(context, "Neg", filled(100, 2), NULL))) == -2);
}

CASE(dlpack_round_trips_without_a_copy) {
  TFE_TensorHandle *x = filled(3, 4);
  void *exported = GET(TFE_HandleToDLPack(x, st));
  TFE_TensorHandle *y = GET(TFE_HandleFromDLPack(exported, st, NULL));
  EXPECT(GET(TFE_TensorHandleDevicePointer(x, st)) == TFE_TensorHandleDevicePointer(y, st));
  TFE_DeleteTensorHandle(x);
  EXPECT(GET(TFE_TensorHandleDim(y, 1, st)) == 3 && take_last(y) == 4);
  FAILS(TF_INVALID_ARGUMENT,
        TFE_HandleToDLPack(wrap(TF_AllocateTensor(TF_STRING, NULL, 0, 24)), st));
}

CASE(strings_of_every_length_pass_through_an_op) {
  static const char text[] = "0123456789\0abcdefghijklmnopqrstuvwxyz";
  TF_Tensor *tensor =
      TF_AllocateTensor(TF_STRING, DIMS(sizeof text), sizeof text * sizeof(TF_TString));
  TF_TString *strings = TF_TensorData(tensor);
  for (size_t n = 0; n < sizeof text; n++)
    (n % 2 ? TF_StringCopy : TF_StringAssignView)(strings + n, text, n);
  TFE_TensorHandle *same = GET(execute(op_of(new_context(0, 0), "Identity", wrap(tensor), NULL)));
  strings = TF_TensorData(GET(TFE_TensorHandleResolve(same, st)));
  for (size_t n = 0; n < sizeof text; n++)
    EXPECT(TF_StringGetSize(strings + n) == n &&
           !memcmp(TF_StringGetDataPointer(strings + n), text, n));
}

static TFE_TensorHandle *take_in(TFE_Context *context, TFE_TensorHandle *x, TF_Status *status,
                                 void *name) {
  TFE_CustomDeviceTensorHandle methods = {.version = TFE_CUSTOM_DEVICE_VERSION};
  return TFE_NewCustomDeviceTensorHandle(context, name, TF_FLOAT, x, methods, status);
}

CASE(a_custom_device_may_lack_callbacks) {
  char *name = "/job:localhost/replica:0/task:0/device:MINE:0";
  TFE_Context *context = new_context(0, 0);
  TFE_CustomDevice device =
      {.version = TFE_CUSTOM_DEVICE_VERSION, .copy_tensor_to_device = take_in};
  DO(TFE_RegisterCustomDevice(context, device, name, name, st));
  EXPECT(TFE_IsCustomDevice(context, name) && !TFE_IsCustomDevice(context, "CPU:0"));
  TFE_TensorHandle *x = filled(1, 1);
  TFE_TensorHandle *there = GET(TFE_TensorHandleCopyToDevice(x, context, "MINE:0", st));
  EXPECT(GET(TFE_TensorHandleDevicePointer(there, st)) == x);
  FAILS(TF_UNIMPLEMENTED, TFE_TensorHandleNumDims(there, st));
  FAILS(TF_UNIMPLEMENTED, execute(op_of(context, "Neg", there, NULL)));
  TFE_DeleteContext(context);
  FAILS(TF_FAILED_PRECONDITION, TFE_TensorHandleResolve(there, st));
}

CASE(only_the_plug_ins_that_are_built_in_load) {
  TF_Library *library = GET(TF_LoadLibrary("tensorflow_text/_sentencepiece_tokenizer.so", st));
  EXPECT(library && TF_GetOpList(library).length == 0);
  TF_DeleteLibraryHandle(library);
  FAILS(TF_UNIMPLEMENTED, TF_LoadLibrary("tensorflow_text/_mst_ops.so", st));
  FAILS(TF_INVALID_ARGUMENT, TF_LoadLibrary(NULL, st));
}
