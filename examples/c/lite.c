// Runs a .tflite model on zeros, through TensorFlow Lite's C API.
#include <stdio.h>
#include <string.h>

#include "tensorflow/lite/c/c_api.h"

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  TfLiteModel *model = TfLiteModelCreateFromFile(argv[1]);
  TfLiteInterpreter *interpreter = model ? TfLiteInterpreterCreate(model, NULL) : NULL;
  if (!interpreter || TfLiteInterpreterAllocateTensors(interpreter) != kTfLiteOk) return 1;

  TfLiteTensor *input = TfLiteInterpreterGetInputTensor(interpreter, 0);
  memset(TfLiteTensorData(input), 0, TfLiteTensorByteSize(input));
  if (TfLiteInterpreterInvoke(interpreter) != kTfLiteOk) return 1;

  const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
  printf("%s: %s, %zu bytes\n", TfLiteTensorName(output),
         TfLiteTypeGetName(TfLiteTensorType(output)), TfLiteTensorByteSize(output));
  TfLiteInterpreterDelete(interpreter);
  TfLiteModelDelete(model);
  return 0;
}
