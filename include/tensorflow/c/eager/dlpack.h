// Tenrec declares the whole C API in one header.
#include "tensorflow/c/c_api.h"

// TensorFlow declares these three in its namespace.
#ifdef __cplusplus
namespace tensorflow {
using ::TFE_CallDLManagedTensorDeleter;
using ::TFE_HandleFromDLPack;
using ::TFE_HandleToDLPack;
}
#endif
