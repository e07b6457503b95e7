// What TensorFlow declares in its experimental headers and in env.h.
#include <errno.h>
#include <unistd.h>

#include "support.h"
#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api_experimental.h"
#include "tensorflow/c/env.h"

static void count(void *calls) { ++*(int *)calls; }

CASE(a_checkpoint_is_read) {
  TF_CheckpointReader *reader = GET(TF_NewCheckpointReader(getenv("CHECKPOINT"), st));
  int floats = 0;
  for (int i = 0; i < TF_CheckpointReaderSize(reader); i++) {
    const char *name = TF_CheckpointReaderGetVariable(reader, i);
    int64_t dims[4];
    int rank = TF_CheckpointReaderGetVariableNumDims(reader, name);
    DO(TF_CheckpointReaderGetVariableShape(reader, name, dims, rank, st));
    TF_Tensor *tensor = GET(TF_CheckpointReaderGetTensor(reader, name, st));
    EXPECT(TF_CheckpointReaderHasTensor(reader, name) && TF_NumDims(tensor) == rank);
    EXPECT(TF_TensorType(tensor) == TF_CheckpointReaderGetVariableDataType(reader, name));
    EXPECT(!rank || TF_Dim(tensor, 0) == dims[0]);
    floats += TF_TensorType(tensor) == TF_FLOAT;
    TF_DeleteTensor(tensor);
  }
  EXPECT(floats > 1 && !TF_CheckpointReaderHasTensor(reader, "absent"));
  FAILS(TF_NOT_FOUND, TF_CheckpointReaderGetTensor(reader, "absent", st));
  TF_DeleteCheckpointReader(reader);
  FAILS(TF_NOT_FOUND, TF_NewCheckpointReader("absent", st));
}

CASE(cancelling_stops_ops_and_calls_back_once) {
  TFE_Context *context = new_context(0, 1);
  TFE_CancellationManager *manager = TFE_NewCancellationManager();
  int calls = 0;
  TFE_CancelCallback callback = {count, &calls};
  TFE_CancellationToken tokens[2];
  for (int i = 0; i < 2; i++) {
    tokens[i] = TFE_CancellationManagerGetToken(manager);
    EXPECT(TFE_CancellationManagerRegisterCallback(manager, tokens[i], &callback, "count"));
  }
  EXPECT(TFE_CancellationManagerDeregisterCallback(manager, tokens[0]));
  for (int is_cancelled = 0; is_cancelled < 2; is_cancelled++) {
    EXPECT(TFE_CancellationManagerIsCancelled(manager) == is_cancelled);
    TFE_Op *op = op_of(context, "Neg", filled(1, 2), NULL);
    DO(TFE_OpSetCancellationManager(op, manager, st));
    execute(op);
    EXPECT(TF_GetCode(st) == (is_cancelled ? TF_CANCELLED : TF_OK));
    TFE_CancellationManagerStartCancel(manager);
  }
  EXPECT(!TFE_CancellationManagerRegisterCallback(manager, 7, &callback, "late"));
  EXPECT(!TFE_CancellationManagerDeregisterCallback(manager, tokens[1]));
  TFE_DeleteCancellationManager(manager);
  EXPECT(calls == 1);
}

CASE(placement_is_softened_and_logged_while_a_context_runs) {
  TFE_Context *context = new_context(0, 1);
  TFE_TensorHandle *x = GET(TFE_NewTensorHandleFromScalar(TF_FLOAT, &(float){2}, 4, st));
  EXPECT(!strcmp(GET(TFE_TensorHandleDeviceType(x, st)), "CPU") && !TFE_TensorHandleDeviceID(x, st));
  DO(TFE_ContextSetSoftDevicePlacement(context, 1, st));
  FILE *log = tmpfile();
  int errors = dup(2);
  dup2(fileno(log), 2);
  for (int is_on = 1; is_on >= 0; is_on--) {
    TFE_ContextSetLogDevicePlacement(context, is_on, st);
    TFE_Op *op = op_of(context, "Neg", x, NULL);
    TFE_OpSetDevice(op, "CPU:9", st);
    x = execute(op);
  }
  dup2(errors, 2);
  char text[200] = "";
  EXPECT(take_last(x) == 2 && pread(fileno(log), text, 199, 0) > 0);
  EXPECT(!strcmp(text, "Executing op Neg in device /job:localhost/replica:0/task:0/device:CPU:0\n"));
}

CASE(ops_are_described_without_running) {
  EXPECT(GET(TF_OpIsStateful("RandomUniform", st)) && !TF_OpIsStateful("Neg", st));
  EXPECT(!strcmp(GET(TF_GetNumberAttrForOpListInput("AddN", 0, st)), "N"));
  TF_AttrBuilder *builder = TF_NewAttrBuilder("Neg");
  TF_AttrBuilderSetType(builder, "T", TF_FLOAT);
  DO(TF_AttrBuilderCheckCanRunOnDevice(builder, "CPU", st));
  TF_AttrBuilderSetType(builder, "T", TF_STRING);
  FAILS(TF_NOT_FOUND, TF_AttrBuilderCheckCanRunOnDevice(builder, "CPU", st));

  TFE_Op *op = op_of(new_context(0, 1), "MatMul", NULL, NULL);
  TFE_OpSetAttrType(op, "T", TF_FLOAT);
  TF_ShapeAndTypeList *inputs = TF_NewShapeAndTypeList(2), *outputs;
  TF_ShapeAndTypeListSetShape(inputs, 0, DIMS(3, 2));
  DO(TFE_InferShapes(op, inputs, NULL, NULL, NULL, &outputs, NULL, st));
  EXPECT(outputs->num_items == 1 && outputs->items->dims[0] == 3 && outputs->items->dims[1] == -1);
  TF_ShapeAndTypeListSetShape(inputs, 1, DIMS(5, 4));
  FAILS(TF_INVALID_ARGUMENT, TFE_InferShapes(op, inputs, NULL, NULL, NULL, &outputs, NULL, st));
  TF_DeleteShapeAndTypeListArray((TF_ShapeAndTypeList *[]){inputs, outputs}, 2);
}

CASE(a_tensor_is_reshaped_and_read_from_a_message) {
  TF_Tensor *tensor = filled_tensor(2, 1);
  TF_SetShape(tensor, DIMS(4));
  TF_SetShape(tensor, DIMS(5, 1));
  EXPECT(TF_NumDims(tensor) == 1 && TF_Dim(tensor, 0) == 4);
  DO(TF_TensorFromProto(&(TF_Buffer){"\x08\3\x12\0\x3a\1\7", 7}, tensor, st));
  EXPECT(TF_TensorType(tensor) == TF_INT32 && *(int *)TF_TensorData(tensor) == 7);
}

static void find_payload(const char *key, const char *value, void *found) {
  *(int *)found += !strcmp(key, "k") && !strcmp(value, "v");
}

CASE(a_status_takes_errno_and_payloads) {
  int found = 0;
  FAILS(TF_PERMISSION_DENIED, TF_SetStatusFromIOError(st, EACCES, "file"));
  TF_SetPayload(st, "k", "v");
  TF_ForEachPayload(st, find_payload, &found);
  DO(TF_SetStatusFromIOError(st, 0, "file"));
  TF_ForEachPayload(st, find_payload, &found);
  EXPECT(found == 1);
}

CASE(metrics_keep_a_cell_for_each_label) {
  TFE_MonitoringCounter1 *counter = GET(TFE_MonitoringNewCounter1("/c", st, "", "kind"));
  for (int i = 0; i < 3; i++)
    TFE_MonitoringCounterCellIncrementBy(TFE_MonitoringGetCellCounter1(counter, i ? "a" : "b"), 4);
  EXPECT(TFE_MonitoringCounterCellValue(TFE_MonitoringGetCellCounter1(counter, "a")) == 8);
  TFE_MonitoringDeleteCounter1(counter);

  TFE_MonitoringBuckets *buckets = TFE_MonitoringNewExponentialBuckets(1, 2, 3);
  TFE_MonitoringSampler0 *sampler = GET(TFE_MonitoringNewSampler0("/s", buckets, st, ""));
  TFE_MonitoringSamplerCell *cell = TFE_MonitoringGetCellSampler0(sampler);
  for (int i = 0; i < 3; i++) TFE_MonitoringSamplerCellAdd(cell, (double[]){0.5, 2, 100}[i]);
  TF_Buffer *histogram = TF_NewBuffer();
  TFE_MonitoringSamplerCellValue(cell, histogram);
  EXPECT(histogram->length == 113);
  EXPECT(!memcmp((char *)histogram->data + 81, (double[]){1, 0, 1, 1}, 32));
}

CASE(files_threads_and_libraries_are_reached) {
  char *folder = TF_GetTempFileName("d");
  FAILS(TF_ALREADY_EXISTS, TF_CreateDir(folder, st));
  DO(TF_DeleteFile(folder, st));
  DO(TF_CreateDir(folder, st));
  EXPECT(!chdir(folder));
  TF_WritableFileHandle *file;
  DO(TF_NewWritableFile("a", &file, st));
  DO(TF_AppendWritableFile(file, "abc", 3, st));
  DO(TF_CloseWritableFile(file, st));
  TF_FileStatistics statistics;
  DO(TF_FileStat("a", &statistics, st));
  EXPECT(statistics.length == 3 && statistics.mtime_nsec / 1000000000 <= TF_NowSeconds());
  TF_StringStream *names = GET(TF_GetChildren(folder, st));
  const char *name;
  EXPECT(TF_StringStreamNext(names, &name) && !strcmp(name, "a") && !TF_StringStreamNext(names, &name));
  FAILS(TF_FAILED_PRECONDITION, TF_DeleteDir(folder, st));
  DO(TF_DeleteRecursively(folder, &(int64_t){0}, &(int64_t){0}, st));
  FAILS(TF_NOT_FOUND, TF_FileStat(folder, &statistics, st));

  int calls = 0;
  TF_JoinThread(TF_StartThread(NULL, "counter", count, &calls));
  void *library = GET(TF_LoadSharedLibrary("libm.so.6", st));
  double (*root)(double) = GET(TF_GetSymbolFromLibrary(library, "sqrt", st));
  EXPECT(calls == 1 && root(4) == 2);
}
