// A C++ client: it uses TensorFlow's headers as those do, and members of std::string.
#include <cstdio>
#include <string>

#include "tensorflow/c/c_api_experimental.h"
#include "tensorflow/c/eager/c_api_experimental.h"
#include "tensorflow/c/eager/dlpack.h"
#include "tensorflow/c/tf_tensor.h"

#ifndef TENSORFLOW_C_TF_TSTRING_H_
#error "cppflow would take this for a release without TF_TString"
#endif
static_assert(TF_FLOAT8_E5M2 == 24 && TF_UINT4 == 30 && TF_FLOAT4_E2M1FN == 33, "Go names these");

int main() {
  tensorflow::TFE_CallDLManagedTensorDeleter(nullptr);
  std::string text;
  text.append("a version that is longer than a short string: ").append(TF_Version());
  std::puts(text.c_str());
}
