// Tenrec declares all of TensorFlow Lite's C API in one header.
#include "tensorflow/lite/c/c_api.h"
