// The library as a guest in someone else's process: threads, fork and memory.
#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

// Every allocation of the process comes through here, to be counted.
static atomic_long live_blocks;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t), __libc_free(void *);

static void *counted(void *block) {
  if (block) live_blocks++;
  return block;
}

void *malloc(size_t size) { return counted(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) {
  return block ? __libc_realloc(block, size) : malloc(size);
}
void free(void *block) {
  if (block) live_blocks--;
  __libc_free(block);
}
int posix_memalign(void **block, size_t alignment, size_t size) {
  return (*block = counted(__libc_memalign(alignment, size))) ? 0 : ENOMEM;
}

static int thread_count(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = 0;
  for (struct dirent *entry; (entry = readdir(tasks));) count += entry->d_name[0] != '.';
  closedir(tasks);
  return count;
}

// Large enough to be shared among threads.
static void multiply(TFE_Context *context) {
  TFE_TensorHandle *x = filled(192, 1);
  EXPECT(take_last(execute(op_of(context, "MatMul", x, x))) == 192);
  TFE_DeleteTensorHandle(x);
}

CASE(two_hundred_contexts_share_one_pool) {
  for (int i = 0; i < 200; i++) {
    TFE_Context *context = new_context(i % 10 != 0, 3);
    if (i % 10 == 0) multiply(context);
    else EXPECT(take_last(execute(op_of(context, "Neg", filled(1, 2), NULL))) == -2);
  }
  EXPECT(thread_count() == 3);
}

CASE(the_library_names_both_versions) {
  int major, minor, patch;
  EXPECT(sscanf(Tenrec_Version(), "%d.%d.%d", &major, &minor, &patch) == 3 && !strncmp(TF_Version(), "2.", 2));
}

CASE(thread_counts_hold) {
  setenv("TENREC_THREADS", "2", 1);
  multiply(new_context(0, 1));
  EXPECT(thread_count() == 1);
  multiply(new_context(0, 0));
  EXPECT(thread_count() == 2);
}

CASE(a_forked_child_computes) {
  TFE_Context *sync = new_context(0, 2), *async = new_context(1, 2);
  multiply(sync);
  multiply(async);
  TFE_TensorHandle *x = filled(192, 2), *pending = execute(op_of(async, "MatMul", x, x));
  pid_t child = fork();
  if (!child) alarm(60);
  EXPECT(take_last(pending) == 4 * 192);
  multiply(sync);
  multiply(async);
  multiply(new_context(0, 2));
  int status;
  EXPECT(!child || (waitpid(child, &status, 0) == child && status == 0));
}

static void run_ops(TFE_Context *context, int count) {
  for (int i = 0; i < count; i += 2) {
    TFE_TensorHandle *x = filled(1 + i % 3, 2), *y = execute(op_of(context, "Mul", x, x));
    EXPECT(take_last(execute(op_of(context, "Sub", y, x))) == 2);
    if (i % 100 == 0) FAILS(TF_INVALID_ARGUMENT, execute(op_of(context, "Mul", x, NULL)));
    TFE_DeleteTensorHandle(x);
    TFE_DeleteTensorHandle(y);
  }
}

CASE(memory_is_flat_over_a_hundred_thousand_ops) {
  TFE_Context *sync = new_context(0, 1), *async = new_context(1, 1);
  long after_warm_up = 0;
  for (int round = 0; round <= 100; round++) {
    run_ops(sync, 900);
    run_ops(async, 100);
    if (round == 0) after_warm_up = live_blocks;
  }
  EXPECT(after_warm_up > 0 && live_blocks == after_warm_up);
}

CASE(memory_is_flat_over_contexts) {
  long after_warm_up = 0;
  for (int round = 0; round < 50; round++) {
    TFE_Context *context = new_context(round % 2, 1);
    TFE_ContextSetThreadLocalDevicePlacementPolicy(context, TFE_DEVICE_PLACEMENT_EXPLICIT);
    run_ops(context, 6);
    TFE_DeleteContext(context);
    if (round == 1) after_warm_up = live_blocks;
  }
  EXPECT(live_blocks == after_warm_up);
}

static TF_Output add_node(TF_Graph *graph, const char *type, const char *name, TF_Output *inputs) {
  TF_OperationDescription *node = TF_NewOperation(graph, type, name);
  for (int i = 0; inputs && i < 2; i++) TF_AddInput(node, inputs[i]);
  if (!inputs) TF_SetAttrType(node, "dtype", TF_FLOAT);
  if (!strcmp(type, "Const")) DO(TF_SetAttrTensor(node, "value", filled_tensor(8, 2), st));
  return (TF_Output){GET(TF_FinishOperation(node, st)), 0};
}

static void load_and_run(const TF_Buffer *model) {
  TF_Graph *graph = TF_NewGraph();
  TF_ImportGraphDefOptions *import = TF_NewImportGraphDefOptions();
  DO(TF_GraphImportGraphDef(graph, model, import, st));
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_Session *session = GET(TF_NewSession(graph, options, st));
  TF_Output x = {TF_GraphOperationByName(graph, "x"), 0};
  TF_Output y = {TF_GraphOperationByName(graph, "y"), 0};
  TF_Tensor *input = filled_tensor(8, 3), *output;
  DO(TF_SessionRun(session, NULL, &x, &input, 1, &y, &output, 1, NULL, 0, NULL, st));
  EXPECT(take_last(wrap(output)) == 48);
  TF_DeleteTensor(input);
  DO(TF_DeleteSession(session, st));
  TF_DeleteSessionOptions(options);
  TF_DeleteImportGraphDefOptions(import);
  TF_DeleteGraph(graph);
}

CASE(memory_is_flat_over_five_hundred_model_loads) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output operands[] =
      {add_node(graph, "Placeholder", "x", NULL), add_node(graph, "Const", "w", NULL)};
  add_node(graph, "MatMul", "y", operands);
  TF_Buffer *model = TF_NewBuffer();
  DO(TF_GraphToGraphDef(graph, model, st));
  load_and_run(model);
  long after_warm_up = live_blocks;
  for (int round = 0; round < 500; round++) load_and_run(model);
  // The cache of packed weights sweeps out dead entries a few at a time.
  EXPECT(live_blocks < after_warm_up + 10);
}

// A program may have loaded another TensorFlow before this one.
void TF_SetStatus(TF_Status *status, TF_Code code, const char *message) { abort(); }

CASE(the_library_calls_no_function_of_a_namesake) {
  FAILS(TF_INTERNAL, TF_MakeInternalErrorStatus(st, "a fault"));
}
