// Changing a graph's operations, looking into them, and the first session API.
#include "graphs.h"

static void fails_to_run(TF_Session *session, TF_Output feed, TF_Output fetch) {
  TF_Tensor *input = scalar(1), *result;
  TF_SessionRun(session, NULL, &feed, &input, 1, &fetch, &result, 1, NULL, 0, NULL, st);
  EXPECT(TF_GetCode(st) == TF_INVALID_ARGUMENT && !result);
}

CASE(a_session_sees_changed_edges_and_attrs) {
  TF_Graph *graph = TF_NewGraph();
  TF_Session *session = new_session(graph);
  TF_Output x = placeholder(graph, "x"), y = OP(graph, "Mul", "y", x, constant(graph, "two", 2));
  TF_Output z = OP(graph, "LeakyRelu", "z", y);
  EXPECT(run(session, x, 3, z) == 6);
  DO(TF_UpdateEdge(graph, constant(graph, "minus", -4), (TF_Input){y.oper, 1}, st));
  TF_Buffer half = {"\x25\0\0\0\x3f", 5};
  DO(TF_SetAttr(graph, z.oper, "alpha", &half, st));
  DO(TF_ExtendSession(session, st));
  EXPECT(run(session, x, 3, z) == -6);
  DO(TF_ClearAttr(graph, z.oper, "alpha", st));
  EXPECT(run(session, x, 1, z) == -4 * 0.2f);
  FAILS(TF_INVALID_ARGUMENT, TF_UpdateEdge(graph, OP(graph, "Shape", "shape", x), (TF_Input){y.oper, 1}, st));
  FAILS(TF_OUT_OF_RANGE, TF_UpdateEdge(graph, x, (TF_Input){y.oper, 2}, st));

  TF_AddOperationControlInput(graph, z.oper, placeholder(graph, "unfed").oper);
  fails_to_run(session, x, z);
  TF_RemoveAllControlInputs(graph, z.oper);
  TF_SetRequestedDevice(graph, z.oper, "/cpu:0");
  EXPECT(run(session, x, -1, z) == 4 && !strcmp(TF_OperationDevice(z.oper), "/cpu:0"));
  DO(TF_UpdateEdge(graph, z, (TF_Input){y.oper, 1}, st));
  fails_to_run(session, x, z);
}

CASE(constants_follow_a_change_and_given_shapes_outlast_it) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output y = OP(graph, "Identity", "y", constant(graph, "one", 1)), x = placeholder(graph, "x");
  DO(TF_GraphSetTensorShape(graph, x, DIMS(2, 3), st));
  DO(TF_UpdateEdge(graph, constant(graph, "two", 2), (TF_Input){y.oper, 0}, st));
  TF_Tensor *value;
  EXPECT(GET(TF_TryEvaluateConstant(graph, y, &value, st)) && take(value) == 2);
  EXPECT(GET(TF_GraphGetTensorNumDims(graph, x, st)) == 2);
}

CASE(a_handle_passes_its_variable_s_shape_on) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output variable = source(graph, "VarHandleOp", "v", DIMS(2, 3));
  TF_Buffer *data = TF_GetHandleShapeAndType(graph, OP(graph, "Identity", "same", variable));
  TF_OperationDescription *description = TF_NewOperation(graph, "Placeholder", "captured");
  TF_SetAttrType(description, "dtype", TF_RESOURCE);
  TF_Output captured = finish(description);
  EXPECT(data && !TF_GetHandleShapeAndType(graph, captured));
  DO(TF_SetHandleShapeAndType(graph, captured, data->data, data->length, st));
  EXPECT(TF_GetHandleShapeAndType(graph, captured)->length == data->length);
  description = describe(graph, "ReadVariableOp", "read", &captured, 1);
  TF_SetAttrType(description, "dtype", TF_FLOAT);
  EXPECT(GET(TF_GraphGetTensorNumDims(graph, finish(description), st)) == 2);
}

CASE(any_name_that_can_be_exported_is_allowed_and_listed) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output y = OP(graph, "LeakyRelu", "y", constant(graph, "const/0/[1 2 3 4]", 1));
  FAILS(TF_INVALID_ARGUMENT, TF_FinishOperation(TF_NewOperation(graph, "NoOp", "y:1"), st));
  size_t length;
  char *listing = (char *)TF_GraphDebugString(graph, &length), name[6] = "";
  EXPECT(strlen(listing) == length && strstr(listing, "](const/0/[1 2 3 4])\n"));
  free(listing);
  EXPECT(TF_OperationGetNumAttrs(y.oper) == 2 && TF_OperationGetAttrNameLength(y.oper, 1) == 5);
  DO(TF_OperationGetAttrName(y.oper, 1, name, st));
  EXPECT(!strcmp(name, "alpha"));
}

CASE(the_first_session_api_goes_by_names) {
  TF_Graph *graph = TF_NewGraph();
  OP(graph, "Square", "y", placeholder(graph, "x"));
  TF_Buffer *def = TF_NewBuffer();
  DO(TF_GraphToGraphDef(graph, def, st));
  TF_DeprecatedSession *session = GET(TF_NewDeprecatedSession(TF_NewSessionOptions(), st));
  DO(TF_ExtendGraph(session, def->data, def->length, st));
  FAILS(TF_INVALID_ARGUMENT, TF_ExtendGraph(session, def->data, def->length, st));
  const char negation[] = "\n\x14\n\1z\x12\3Neg\x1a\1y*\7\n\1T\x12\2\x30\1";
  DO(TF_ExtendGraph(session, negation, sizeof negation - 1, st));
  const char *x = "x:0", *z = "z", *absent = "w", *handle;
  TF_Tensor *input = scalar(3), *result;
  DO(TF_Run(session, NULL, &x, &input, 1, &z, &result, 1, NULL, 0, NULL, st));
  EXPECT(take(result) == -9);
  FAILS(TF_NOT_FOUND, TF_Run(session, NULL, &x, &input, 1, &absent, &result, 1, NULL, 0, NULL, st));
  DO(TF_PRunSetup(session, &x, 1, &z, 1, NULL, 0, &handle, st));
  DO(TF_PRun(session, handle, &x, &input, 1, &z, &result, 1, NULL, 0, st));
  EXPECT(take(result) == -9);
  DO(TF_DeleteDeprecatedSession(session, st));
}
