// Adding the nodes that compute gradients to a graph.
#include "graphs.h"

static int is_under(TF_Output output, const char *prefix) {
  return !strncmp(TF_OperationName(output.oper), prefix, strlen(prefix));
}

static size_t count_operations(TF_Graph *graph) {
  size_t position = 0;
  while (TF_GraphNextOperation(graph, &position)) continue;
  return position;
}

CASE(gradients_are_summed_weighted_and_nested) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x"), w = constant(graph, "w", 5), first[2], second, weighted;
  TF_Output square = OP(graph, "Mul", "square", x, x), y = OP(graph, "Mul", "y", square, w);
  DO(TF_AddGradients(graph, &y, 1, OUTPUTS(x, w), 2, NULL, st, first));
  DO(TF_AddGradients(graph, first, 1, &x, 1, NULL, st, &second));
  TF_Output *seeds = OUTPUTS(constant(graph, "two", 2), constant(graph, "ten", 10));
  DO(TF_AddGradientsWithPrefix(graph, "mine", OUTPUTS(y, square), 2, &x, 1, seeds, st, &weighted));
  EXPECT(is_under(first[0], "gradients/") && is_under(second, "gradients_1/"));
  EXPECT(is_under(weighted, "mine/"));

  TF_Session *session = new_session(graph);
  EXPECT(run(session, x, 3, first[0]) == 30 && run(session, x, 3, first[1]) == 9);
  EXPECT(run(session, x, 3, second) == 10 && run(session, x, 3, weighted) == 2 * 30 + 10 * 6);
}

CASE(a_stopped_gradient_is_a_null_operation) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x"), y = OP(graph, "StopGradient", "y", x), slope = x;
  DO(TF_AddGradients(graph, &y, 1, &x, 1, NULL, st, &slope));
  EXPECT(!slope.oper);
}

CASE(a_function_has_the_gradient_that_it_was_copied_with) {
  TF_Graph *body = TF_NewGraph(), *graph = TF_NewGraph(), *imported = TF_NewGraph();
  TF_Output a = placeholder(body, "a"), b = OP(body, "Neg", "b", a);
  TF_Function *function =
      GET(TF_GraphToFunction(body, "flip", 0, -1, NULL, 1, &a, 1, &b, NULL, NULL, NULL, st));
  TF_Output *both = OUTPUTS(a, placeholder(body, "db")), da = OP(body, "Mul", "da", a, both[1]);
  TF_Function *gradient =
      GET(TF_GraphToFunction(body, "slope", 0, -1, NULL, 2, both, 1, &da, NULL, NULL, NULL, st));
  DO(TF_GraphCopyFunction(graph, function, NULL, st));
  DO(TF_GraphCopyFunction(graph, function, gradient, st));
  DO(TF_GraphCopyFunction(graph, function, NULL, st));
  FAILS(TF_INVALID_ARGUMENT, TF_GraphCopyFunction(graph, function, function, st));

  TF_Buffer *def = TF_NewBuffer();
  DO(TF_GraphToGraphDef(graph, def, st));
  DO(TF_GraphImportGraphDef(imported, def, TF_NewImportGraphDefOptions(), st));
  TF_Output x = placeholder(imported, "x"), y = OP(imported, "flip", "y", x), slope;
  DO(TF_AddGradients(imported, &y, 1, &x, 1, NULL, st, &slope));
  EXPECT(run(new_session(imported), x, 3, slope) == 3);
}

CASE(a_call_that_fails_adds_nothing) {
  TF_Graph *graph = TF_NewGraph();
  TF_Output x = placeholder(graph, "x"), apart = placeholder(graph, "taken/apart"), looped, slope;
  TF_Output y = OP(graph, "Neg", "y", x), foreign = placeholder(TF_NewGraph(), "x");

  TF_Output fork = OP(graph, "Switch", "fork", x, OP(graph, "Less", "less", x, apart));
  TF_OperationDescription *merge = TF_NewOperation(graph, "Merge", "branched");
  TF_AddInputList(merge, OUTPUTS(fork, {fork.oper, 1}), 2);
  TF_Output branched = finish(merge);

  TF_WhileParams loop = GET(TF_NewWhile(graph, &x, 1, st));
  TF_Graph *cond = loop.cond_graph, *body = loop.body_graph;
  loop.name = "doubling";
  loop.cond_output = OP(cond, "Less", "less", loop.cond_inputs[0], constant(cond, "limit", 100));
  loop.body_outputs[0] = OP(body, "AddV2", "double", loop.body_inputs[0], loop.body_inputs[0]);
  DO(TF_FinishWhile(&loop, st, &looped));

  size_t count = count_operations(graph);
  FAILS(TF_NOT_FOUND, TF_AddGradients(graph, &branched, 1, &x, 1, NULL, st, &slope));
  EXPECT(strstr(TF_Message(st), "Merge") && strstr(TF_Message(st), "'branched'"));
  FAILS(TF_NOT_FOUND, TF_AddGradients(graph, &looped, 1, &x, 1, NULL, st, &slope));
  FAILS(TF_INVALID_ARGUMENT, TF_AddGradients(graph, &y, 1, &apart, 1, NULL, st, &slope));
  FAILS(TF_INVALID_ARGUMENT, TF_AddGradients(graph, &y, 1, &foreign, 1, NULL, st, &slope));
  FAILS(TF_INVALID_ARGUMENT, TF_AddGradients(graph, &y, 1, &x, 1, NULL, st, NULL));
  FAILS(TF_INVALID_ARGUMENT,
        TF_AddGradientsWithPrefix(graph, "taken", &y, 1, &x, 1, NULL, st, &slope));
  EXPECT(count_operations(graph) == count);
}
