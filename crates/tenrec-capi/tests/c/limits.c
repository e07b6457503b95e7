// Timeouts, closing a session that runs, and what a SavedModel may do to files.
#include <pthread.h>
#include <unistd.h>

#include "graphs.h"

// Fields of `RunOptions` and `ConfigProto`, for at most 127 milliseconds.
#define RUN_TIMEOUT(milliseconds) (&(TF_Buffer){(char[]){2 << 3, milliseconds}, 2, NULL})
#define SESSION_TIMEOUT(milliseconds) (char[]){11 << 3, milliseconds}, 2

static TF_Output x, doubled;

// A session that doubles `x` until it reaches 100, which 0 never does.
static TF_Session *doubling(const char *config, size_t length) {
  TF_Graph *graph = TF_NewGraph();
  x = placeholder(graph, "x");
  TF_WhileParams loop = GET(TF_NewWhile(graph, &x, 1, st));
  TF_Graph *cond = loop.cond_graph, *body = loop.body_graph;
  loop.name = "doubling";
  loop.cond_output = OP(cond, "Less", "less", loop.cond_inputs[0], constant(cond, "limit", 100));
  loop.body_outputs[0] = OP(body, "AddV2", "double", loop.body_inputs[0], loop.body_inputs[0]);
  DO(TF_FinishWhile(&loop, st, &doubled));
  TF_SessionOptions *options = TF_NewSessionOptions();
  DO(TF_SetConfig(options, config, length, st));
  TF_Session *session = GET(TF_NewSession(graph, options, st));
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
  return session;
}

static void run_for_ever(TF_Session *session, TF_Buffer *options) {
  TF_Tensor *zero = scalar(0), *result;
  TF_SessionRun(session, options, &x, &zero, 1, &doubled, &result, 1, NULL, 0, NULL, st);
  EXPECT(!result);
  TF_DeleteTensor(zero);
}

CASE(a_run_ends_at_its_timeout_and_the_session_goes_on) {
  TF_Session *session = doubling("", 0);
  FAILS(TF_DEADLINE_EXCEEDED, run_for_ever(session, RUN_TIMEOUT(20)));
  EXPECT(run(session, x, 3, doubled) == 192);
  DO(TF_DeleteSession(session, st));
}

CASE(the_timeout_of_a_session_is_for_the_runs_without_one) {
  TF_Session *session = doubling(SESSION_TIMEOUT(10));
  FAILS(TF_DEADLINE_EXCEEDED, run_for_ever(session, NULL));
  EXPECT(strstr(TF_Message(st), "10ms"));
  FAILS(TF_DEADLINE_EXCEEDED, run_for_ever(session, RUN_TIMEOUT(30)));
  EXPECT(strstr(TF_Message(st), "30ms"));
  const char *handle;
  TF_Tensor *zero = scalar(0), *result;
  DO(TF_SessionPRunSetup(session, &x, 1, &doubled, 1, NULL, 0, &handle, st));
  FAILS(TF_DEADLINE_EXCEEDED,
        TF_SessionPRun(session, handle, &x, &zero, 1, &doubled, &result, 1, NULL, 0, st));
  TF_DeletePRunHandle(handle);
  TF_DeleteTensor(zero);
  DO(TF_DeleteSession(session, st));
}

static void *close_soon(void *session) {
  usleep(100000);
  TF_CloseSession(session, NULL);
  return NULL;
}

CASE(closing_a_session_cancels_its_runs) {
  TF_Session *session = doubling("", 0);
  pthread_t closer;
  EXPECT(!pthread_create(&closer, NULL, close_soon, session));
  FAILS(TF_CANCELLED, run_for_ever(session, NULL));
  EXPECT(!pthread_join(closer, NULL));
  DO(TF_DeleteSession(session, st));
}

// The model's node `write` makes the file WRITTEN. With the tag `eager`, loading runs that node.
static TF_Session *load(const char *tag, TF_Graph *graph) {
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_Session *session =
      TF_LoadSessionFromSavedModel(options, NULL, getenv("MODEL"), &tag, 1, graph, NULL, st);
  TF_DeleteSessionOptions(options);
  return session;
}

static void expect_writes(int while_loading, int when_told) {
  TF_Graph *graphs[] = {TF_NewGraph(), TF_NewGraph()};
  TF_Session *session = load("eager", graphs[0]);
  EXPECT(TF_GetCode(st) == (while_loading ? TF_OK : TF_PERMISSION_DENIED));
  EXPECT(while_loading == !unlink(getenv("WRITTEN")));
  DO(TF_DeleteSession(session, st));
  session = GET(load("serve", graphs[1]));
  const TF_Operation *target = TF_GraphOperationByName(graphs[1], "write");
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, &target, 1, NULL, st);
  EXPECT(TF_GetCode(st) == (when_told ? TF_OK : TF_PERMISSION_DENIED));
  EXPECT(when_told == !unlink(getenv("WRITTEN")));
  DO(TF_DeleteSession(session, st));
  TF_DeleteGraph(graphs[0]);
  TF_DeleteGraph(graphs[1]);
}

CASE(a_model_writes_its_own_paths_only_where_the_environment_allows) {
  unsetenv("TENREC_ALLOW_FILES");
  expect_writes(0, 0);
  setenv("TENREC_ALLOW_FILES", "all", 1);
  expect_writes(1, 1);
  setenv("TENREC_ALLOW_FILES", "none", 1);
  expect_writes(0, 0);
  setenv("TENREC_ALLOW_FILES", getenv("MODEL"), 1);
  expect_writes(0, 0);
  setenv("TENREC_ALLOW_FILES", getenv("OUTPUT"), 1);
  expect_writes(1, 1);
}

static TF_Tensor *written_path(void) {
  TF_Tensor *path = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString));
  TF_StringInit(TF_TensorData(path));
  TF_StringCopy(TF_TensorData(path), getenv("WRITTEN"), strlen(getenv("WRITTEN")));
  return path;
}

static TF_Output named(TF_Graph *graph, const char *name) {
  return (TF_Output){TF_GraphOperationByName(graph, name), 0};
}

static int writes(TF_Session *session, const TF_Operation *target, TF_Output *feed) {
  TF_Tensor *path = written_path();
  TF_SessionRun(session, NULL, feed, &path, !!feed, NULL, NULL, 0, &target, 1, NULL, st);
  int has_written = !unlink(getenv("WRITTEN"));
  EXPECT(TF_GetCode(st) == (has_written ? TF_OK : TF_PERMISSION_DENIED));
  TF_DeleteTensor(path);
  return has_written;
}

CASE(a_model_uses_a_path_in_the_run_that_names_it) {
  unsetenv("TENREC_ALLOW_FILES");
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = GET(load("serve", graph));
  TF_Output path = named(graph, "path");
  const TF_Operation *write = named(graph, "write").oper;
  EXPECT(writes(session, write, &path) && !writes(session, write, NULL));

  // What the model computed in one step of a partial run is not the caller's in the next.
  const char *handle;
  TF_Tensor *value;
  DO(TF_SessionPRunSetup(session, NULL, 0, &path, 1, &write, 1, &handle, st));
  DO(TF_SessionPRun(session, handle, NULL, NULL, 0, &path, &value, 1, NULL, 0, st));
  FAILS(TF_PERMISSION_DENIED,
        TF_SessionPRun(session, handle, NULL, NULL, 0, NULL, NULL, 0, &write, 1, st));
  TF_DeletePRunHandle(handle);

  TF_OperationDescription *description = TF_NewOperation(graph, "Const", "added_path");
  TF_SetAttrType(description, "dtype", TF_STRING);
  DO(TF_SetAttrTensor(description, "value", value, st));
  TF_Output added = {GET(TF_FinishOperation(description, st)), 0};
  EXPECT(writes(session, OP(graph, "WriteFile", "added_write", added, added).oper, NULL));
  EXPECT(!writes(session, write, NULL));
  TF_DeleteTensor(value);
  DO(TF_DeleteSession(session, st));

  TF_SessionOptions *options = TF_NewSessionOptions();
  session = GET(TF_NewSession(graph, options, st));
  EXPECT(writes(session, write, &path) && !writes(session, write, NULL));
  TF_DeleteSessionOptions(options);
  DO(TF_DeleteSession(session, st));
  TF_DeleteGraph(graph);
}

CASE(a_setting_allows_no_named_path) {
  setenv("TENREC_ALLOW_FILES", "none", 1);
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = GET(load("serve", graph));
  TF_Output path = named(graph, "path");
  EXPECT(!writes(session, named(graph, "write").oper, &path));
  DO(TF_DeleteSession(session, st));
  TF_DeleteGraph(graph);
}
