// Tenrec declares the whole C API in one header.
#include "tensorflow/c/c_api.h"
