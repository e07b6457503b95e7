// TensorFlow Lite's C API, on the models in the folder that MODELS names.
#include "support.h"
#include "tensorflow/lite/c/c_api_experimental.h"
#include "tensorflow/lite/delegates/xnnpack/xnnpack_delegate.h"

#define OK(call) EXPECT((call) == kTfLiteOk)

static char reported[1000];

static void report(void *buffer, const char *format, va_list arguments) {
  vsnprintf(buffer, sizeof reported, format, arguments);
}

static TfLiteModel *open_model(const char *name) {
  char path[1000];
  snprintf(path, sizeof path, "%s/%s.tflite", getenv("MODELS"), name);
  return TfLiteModelCreateFromFileWithErrorReporter(path, report, reported);
}

// Takes `options` over, which may be null.
static TfLiteInterpreter *start(const char *name, TfLiteInterpreterOptions *options) {
  TfLiteModel *model = open_model(name);
  if (!options) options = TfLiteInterpreterOptionsCreate();
  TfLiteInterpreterOptionsSetErrorReporter(options, report, reported);
  TfLiteInterpreter *interpreter = TfLiteInterpreterCreate(model, options);
  EXPECT(interpreter);
  TfLiteInterpreterOptionsDelete(options);
  TfLiteModelDelete(model);
  return interpreter;
}

CASE(quantized_tensors_keep_their_memory_and_a_delegate_changes_nothing) {
  TfLiteXNNPackDelegateOptions settings = TfLiteXNNPackDelegateOptionsDefault();
  TfLiteDelegate *delegate = TfLiteXNNPackDelegateCreate(&settings);
  TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
  TfLiteInterpreterOptionsAddDelegate(options, delegate);
  TfLiteInterpreter *interpreter = start("colours", options);
  EXPECT(TfLiteInterpreterInvoke(interpreter) == kTfLiteError && strstr(reported, "allocated"));
  OK(TfLiteInterpreterAllocateTensors(interpreter));

  TfLiteTensor *image = TfLiteInterpreterGetInputTensor(interpreter, 0);
  EXPECT(image->type == kTfLiteInt8 && image->dims->size == 4 && image->bytes == 12);
  EXPECT(!strcmp(image->name, "image") && TfLiteTensorQuantizationParams(image).zero_point == 10);
  EXPECT(((TfLiteAffineQuantization *)image->quantization.params)->scale->data[0] == 0.01f);
  EXPECT(!TfLiteInterpreterGetInputTensor(interpreter, 1));
  const int8_t *scores = TfLiteInterpreterGetOutputTensor(interpreter, 0)->data.int8;
  int8_t pixels[12] = {[0] = 40, [4] = -8};
  EXPECT(TfLiteTensorCopyFromBuffer(image, pixels, 11) == kTfLiteError);
  OK(TfLiteTensorCopyFromBuffer(image, pixels, 12));
  OK(TfLiteInterpreterInvoke(interpreter));
  EXPECT(scores[0] == -20 && scores[1] == -32 && scores[2] == -30);

  // The shape of the output is known before the run, and the program's memory is used.
  OK(TfLiteInterpreterResizeInputTensor(interpreter, 0, (int[]){2, 1, 1, 3}, 4));
  int8_t own[6];
  int output = TfLiteInterpreterGetOutputTensorIndex(interpreter, 0);
  OK(TfLiteInterpreterSetCustomAllocationForTensor(interpreter, output,
                                                   &(TfLiteCustomAllocation){own, 6}, 0));
  OK(TfLiteInterpreterAllocateTensors(interpreter));
  EXPECT(TfLiteTensorDim(TfLiteInterpreterGetOutputTensor(interpreter, 0), 0) == 2);
  OK(TfLiteTensorCopyFromBuffer(image, pixels, 6));
  OK(TfLiteInterpreterInvoke(interpreter));
  EXPECT(own[0] == 10 && own[4] == -38);
  TfLiteInterpreterDelete(interpreter);
  TfLiteXNNPackDelegateDelete(delegate);
}

CASE(signatures_share_their_variables) {
  TfLiteInterpreter *interpreter = start("stateful", NULL);
  EXPECT(TfLiteInterpreterGetSignatureCount(interpreter) == 2);
  EXPECT(!TfLiteInterpreterGetSignatureRunner(interpreter, "other"));
  TfLiteSignatureRunner *add = TfLiteInterpreterGetSignatureRunner(interpreter, "add");
  TfLiteSignatureRunner *scale = TfLiteInterpreterGetSignatureRunner(interpreter, "scale");
  EXPECT(!strcmp(TfLiteSignatureRunnerGetOutputName(add, 1), "twice"));
  TfLiteTensor *x = TfLiteSignatureRunnerGetInputTensor(add, "x");
  EXPECT(x->dims_signature->data[0] == -1);
  OK(TfLiteSignatureRunnerResizeInputTensor(add, "x", (int[]){3, 2}, 2));
  OK(TfLiteSignatureRunnerAllocateTensors(add));
  OK(TfLiteSignatureRunnerAllocateTensors(scale));
  OK(TfLiteTensorCopyFromBuffer(x, (float[]){1, 1, -5, 5, 2, 3}, 24));
  OK(TfLiteSignatureRunnerInvoke(add));
  *TfLiteSignatureRunnerGetInputTensor(scale, "by")->data.f = 10;
  OK(TfLiteSignatureRunnerInvoke(scale));
  float total[2];
  OK(TfLiteTensorCopyToBuffer(TfLiteSignatureRunnerGetOutputTensor(scale, "total"), total, 8));
  EXPECT(total[0] == 40 && total[1] == 60);
  TfLiteSignatureRunnerDelete(add);
  TfLiteSignatureRunnerDelete(scale);
  TfLiteInterpreterDelete(interpreter);
}

CASE(recurrent_layers_remember_until_they_are_reset) {
  TfLiteInterpreter *interpreter = start("recurrent", NULL);
  OK(TfLiteInterpreterAllocateTensors(interpreter));
  const float *output = TfLiteInterpreterGetOutputTensor(interpreter, 0)->data.f;
  OK(TfLiteInterpreterInvoke(interpreter));
  float first = *output;
  OK(TfLiteInterpreterInvoke(interpreter));
  EXPECT(*output != first);
  OK(TfLiteInterpreterResetVariableTensors(interpreter));
  OK(TfLiteInterpreterInvoke(interpreter));
  EXPECT(*output == first);
  TfLiteInterpreterDelete(interpreter);
}

CASE(strings_go_in_and_out) {
  TfLiteInterpreter *interpreter = start("table", NULL);
  TfLiteSignatureRunner *runner = TfLiteInterpreterGetSignatureRunner(interpreter, NULL);
  OK(TfLiteSignatureRunnerAllocateTensors(runner));
  void *words = TfLiteSignatureRunnerGetInputTensor(runner, "words");
  OK(TfLiteOpaqueTensorWriteStrings(words, (const char *[]){"", "one", "x"}, 3, (int[]){0, 3, 1}));
  OK(TfLiteSignatureRunnerInvoke(runner));
  const void *names = TfLiteSignatureRunnerGetOutputTensor(runner, "names");
  const char *name;
  int length;
  OK(TfLiteOpaqueTensorGetString(names, 1, &name, &length));
  EXPECT(TfLiteOpaqueTensorGetStringCount(names) == 3 && length == 2 && !memcmp(name, "un", 2));
  TfLiteSignatureRunnerDelete(runner);
  TfLiteInterpreterDelete(interpreter);
}

CASE(errors_reach_the_reporter) {
  EXPECT(!open_model("100%s") && strstr(reported, "100%s.tflite"));
  EXPECT(!open_model("bad_shape") && strstr(reported, "has 15 elements"));
  TfLiteInterpreter *interpreter = start("lacking", NULL);
  EXPECT(TfLiteInterpreterAllocateTensors(interpreter) == kTfLiteUnresolvedOps);
  EXPECT(strstr(reported, "LSH_PROJECTION, edgetpu-custom-op"));
  TfLiteInterpreterDelete(interpreter);
}

// `Repeat` repeats a vector as often as the byte in its options says, and refuses a negative number.
static int live_states;

static void *repeat_init(TfLiteContext *context, const char *options, size_t length) {
  live_states++;
  return memcpy(malloc(length), options, length);
}

static void repeat_free(TfLiteContext *context, void *state) {
  live_states--;
  free(state);
}

static TfLiteStatus repeat_prepare(TfLiteContext *context, TfLiteNode *node) {
  TfLiteIntArray *dims = TfLiteIntArrayCopy(context->tensors[node->inputs->data[0]].dims);
  dims->data[0] *= *(char *)node->user_data;
  return context->ResizeTensor(context, &context->tensors[node->outputs->data[0]], dims);
}

static TfLiteStatus repeat_invoke(TfLiteOpaqueContext *context, TfLiteOpaqueNode *node) {
  const TfLiteOpaqueTensor *input = TfLiteOpaqueNodeGetInput(context, node, 0);
  float *from = TfLiteOpaqueTensorData(input);
  float *to = TfLiteOpaqueTensorData(TfLiteOpaqueNodeGetOutput(context, node, 0));
  int length = TfLiteOpaqueTensorDim(input, 0), times = *(char *)TfLiteOpaqueNodeGetUserData(node);
  for (int i = 0; i < length * times; i++) to[i] = from[i % length];
  return *from < 0 ? kTfLiteError : kTfLiteOk;
}

static void check_repeat(TfLiteInterpreterOptions *options) {
  TfLiteInterpreter *interpreter = start("own_op", options);
  TfLiteTensor *x = TfLiteInterpreterGetInputTensor(interpreter, 0);
  const TfLiteTensor *y = TfLiteInterpreterGetOutputTensor(interpreter, 0);
  for (int length = 2; length < 5; length++) {
    OK(TfLiteInterpreterResizeInputTensor(interpreter, 0, &length, 1));
    OK(TfLiteInterpreterAllocateTensors(interpreter));
    OK(TfLiteTensorCopyFromBuffer(x, (float[]){1, 2, 3, 4}, 4 * length));
    OK(TfLiteInterpreterInvoke(interpreter));
    EXPECT(y->dims->data[0] == 3 * length && y->data.f[3 * length - 1] == 2 * (length + 1));
  }
  *x->data.f = -2;
  EXPECT(TfLiteInterpreterInvoke(interpreter) == kTfLiteError && strstr(reported, "'Repeat'"));
  EXPECT(live_states == 1);
  TfLiteInterpreterDelete(interpreter);
  EXPECT(live_states == 0);
}

CASE(a_registered_custom_op_is_called) {
  TfLiteRegistration repeat = {repeat_init, repeat_free, repeat_prepare, (void *)repeat_invoke};
  TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
  TfLiteInterpreterOptionsAddCustomOp(options, "Repeat", &repeat, 1, 1);
  check_repeat(options);
}

CASE(a_custom_operator_is_called) {
  TfLiteOperator *repeat = TfLiteOperatorCreate(kTfLiteBuiltinCustom, "Repeat", 1, NULL);
  TfLiteOperatorSetInit(repeat, (void *)repeat_init);
  TfLiteOperatorSetFree(repeat, (void *)repeat_free);
  TfLiteOperatorSetPrepare(repeat, (void *)repeat_prepare);
  TfLiteOperatorSetInvoke(repeat, repeat_invoke);
  TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
  TfLiteInterpreterOptionsAddOperator(options, repeat);
  check_repeat(options);
  TfLiteOperatorDelete(repeat);
}
