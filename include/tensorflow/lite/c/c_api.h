// TensorFlow Lite's C API, as Tenrec offers it. See docs/tflite.md.
#ifndef TENREC_LITE_C_API_H
#define TENREC_LITE_C_API_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum TfLiteStatus {
  kTfLiteOk, kTfLiteError, kTfLiteDelegateError, kTfLiteApplicationError,
  kTfLiteDelegateDataNotFound, kTfLiteDelegateDataWriteError, kTfLiteDelegateDataReadError,
  kTfLiteUnresolvedOps, kTfLiteCancelled,
} TfLiteStatus;

typedef enum TfLiteType {
  kTfLiteNoType, kTfLiteFloat32, kTfLiteInt32, kTfLiteUInt8, kTfLiteInt64, kTfLiteString,
  kTfLiteBool, kTfLiteInt16, kTfLiteComplex64, kTfLiteInt8, kTfLiteFloat16, kTfLiteFloat64,
  kTfLiteComplex128, kTfLiteUInt64, kTfLiteResource, kTfLiteVariant, kTfLiteUInt32, kTfLiteUInt16,
  kTfLiteInt4, kTfLiteBFloat16,
} TfLiteType;

typedef enum TfLiteAllocationType {
  kTfLiteMemNone, kTfLiteMmapRo, kTfLiteArenaRw, kTfLiteArenaRwPersistent, kTfLiteDynamic,
  kTfLitePersistentRo, kTfLiteCustom,
} TfLiteAllocationType;

typedef enum TfLiteQuantizationType {
  kTfLiteNoQuantization, kTfLiteAffineQuantization,
} TfLiteQuantizationType;

// A program can add only custom ops.
typedef enum TfLiteBuiltinOperator { kTfLiteBuiltinCustom = 32 } TfLiteBuiltinOperator;

#define kTfLiteOptionalTensor (-1)

typedef struct TfLiteModel TfLiteModel;
typedef struct TfLiteInterpreterOptions TfLiteInterpreterOptions;
typedef struct TfLiteInterpreter TfLiteInterpreter;
typedef struct TfLiteSignatureRunner TfLiteSignatureRunner;
typedef struct TfLiteDelegate TfLiteDelegate, TfLiteOpaqueDelegate;
typedef struct TfLiteOperator TfLiteOperator;
typedef struct TfLiteOpaqueContext TfLiteOpaqueContext;
typedef struct TfLiteOpaqueNode TfLiteOpaqueNode;
typedef struct TfLiteOpaqueTensor TfLiteOpaqueTensor;

typedef struct TfLiteIntArray { int size; int data[]; } TfLiteIntArray;
typedef struct TfLiteFloatArray { int size; float data[]; } TfLiteFloatArray;
typedef struct TfLiteCustomAllocation { void *data; size_t bytes; } TfLiteCustomAllocation;

// real = (stored - zero_point) * scale. Both are 0 unless the whole tensor has one scale.
typedef struct TfLiteQuantizationParams {
  float scale;
  int32_t zero_point;
} TfLiteQuantizationParams;

typedef struct TfLiteAffineQuantization {
  TfLiteFloatArray *scale;
  TfLiteIntArray *zero_point;
  int32_t quantized_dimension;
} TfLiteAffineQuantization;

typedef struct TfLiteQuantization { TfLiteQuantizationType type; void *params; } TfLiteQuantization;

typedef union TfLitePtrUnion {
  int8_t *int8; uint8_t *uint8; int16_t *i16; uint16_t *ui16; int32_t *i32; uint32_t *u32;
  int64_t *i64; uint64_t *u64; float *f; double *f64; bool *b;
  char *raw; const char *raw_const; void *data;
} TfLitePtrUnion;

typedef struct TfLiteTensor {
  TfLiteType type;
  TfLitePtrUnion data;
  TfLiteIntArray *dims;
  TfLiteQuantizationParams params;
  TfLiteAllocationType allocation_type;
  size_t bytes;
  const void *allocation;
  const char *name;
  TfLiteDelegate *delegate;
  int buffer_handle;
  bool data_is_stale, is_variable;
  TfLiteQuantization quantization;
  void *sparsity;
  const TfLiteIntArray *dims_signature;  // -1 for a size that is open
} TfLiteTensor;

typedef struct TfLiteNode {
  TfLiteIntArray *inputs, *outputs, *intermediates, *temporaries;
  void *user_data, *builtin_data;
  const void *custom_initial_data;
  int custom_initial_data_size;
} TfLiteNode;

// It holds only the tensors of one node.
typedef struct TfLiteContext TfLiteContext;
struct TfLiteContext {
  size_t tensors_size;
  void *reserved_1;
  TfLiteTensor *tensors;
  void *impl_;
  TfLiteStatus (*ResizeTensor)(TfLiteContext *, TfLiteTensor *, TfLiteIntArray *dims);
  void (*ReportError)(TfLiteContext *, const char *format, ...);
  TfLiteStatus (*AddTensors)(TfLiteContext *, int count, int *first);
  void *reserved_2[2];
  int recommended_num_threads;
};

typedef struct TfLiteRegistration {
  void *(*init)(TfLiteContext *, const char *options, size_t length);
  void (*free)(TfLiteContext *, void *state);
  TfLiteStatus (*prepare)(TfLiteContext *, TfLiteNode *);
  TfLiteStatus (*invoke)(TfLiteContext *, TfLiteNode *);
  const char *(*profiling_string)(const TfLiteContext *, const TfLiteNode *);
  int32_t builtin_code;
  const char *custom_name;
  int version;
  TfLiteOperator *registration_external;
  void *async_kernel;
  uint64_t inplace_operator;
} TfLiteRegistration;

typedef struct TfLiteXNNPackDelegateOptions {
  int32_t num_threads;
  uint32_t runtime_flags, flags;
  void *weights_cache;
} TfLiteXNNPackDelegateOptions;

typedef void (*TenrecLiteReporter)(void *user_data, const char *format, va_list arguments);
typedef TfLiteStatus (*TenrecLiteStep)(TfLiteOpaqueContext *, TfLiteOpaqueNode *);
typedef TfLiteStatus (*TenrecLiteStepWithData)(void *, TfLiteOpaqueContext *, TfLiteOpaqueNode *);

#ifdef __cplusplus
extern "C" {
#endif

// The release of TensorFlow whose API this is.
const char *TfLiteVersion(void);
const char *TfLiteExtensionApisVersion(void);
int TfLiteSchemaVersion(void);

// A model is checked and copied, and may be deleted once its interpreters exist.
TfLiteModel *TfLiteModelCreate(const void *data, size_t size);
TfLiteModel *TfLiteModelCreateWithErrorReporter(
    const void *data, size_t size, TenrecLiteReporter report, void *user_data);
TfLiteModel *TfLiteModelCreateFromFile(const char *path);
TfLiteModel *TfLiteModelCreateFromFileWithErrorReporter(
    const char *path, TenrecLiteReporter report, void *user_data);
void TfLiteModelDelete(TfLiteModel *model);

// Errors go to standard error unless there is a reporter. Builtin ops cannot be replaced.
TfLiteInterpreterOptions *TfLiteInterpreterOptionsCreate(void);
TfLiteInterpreterOptions *TfLiteInterpreterOptionsCopy(const TfLiteInterpreterOptions *options);
void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions *options);
void TfLiteInterpreterOptionsSetNumThreads(TfLiteInterpreterOptions *options, int32_t threads);
void TfLiteInterpreterOptionsSetErrorReporter(
    TfLiteInterpreterOptions *options, TenrecLiteReporter report, void *user_data);
TfLiteStatus TfLiteInterpreterOptionsEnableCancellation(
    TfLiteInterpreterOptions *options, bool enable);
void TfLiteInterpreterOptionsAddOperator(TfLiteInterpreterOptions *options, TfLiteOperator *op);
void TfLiteInterpreterOptionsAddCustomOp(
    TfLiteInterpreterOptions *options, const char *name, const TfLiteRegistration *registration,
    int32_t min_version, int32_t max_version);
void TfLiteInterpreterOptionsAddBuiltinOp(
    TfLiteInterpreterOptions *options, TfLiteBuiltinOperator op,
    const TfLiteRegistration *registration, int32_t min_version, int32_t max_version);
void TfLiteInterpreterOptionsSetOpResolver(
    TfLiteInterpreterOptions *options,
    const TfLiteRegistration *(*find_builtin)(void *, TfLiteBuiltinOperator, int),
    const TfLiteRegistration *(*find_custom)(void *, const char *, int), void *user_data);
void TfLiteInterpreterOptionsSetOpResolverExternal(
    TfLiteInterpreterOptions *options, const TfLiteOperator *(*find_builtin)(void *, int, int),
    const TfLiteOperator *(*find_custom)(void *, const char *, int), void *user_data);

// Delegates are accepted and ignored.
void TfLiteInterpreterOptionsAddDelegate(
    TfLiteInterpreterOptions *options, TfLiteDelegate *delegate);
void TfLiteInterpreterOptionsSetUseNNAPI(TfLiteInterpreterOptions *options, bool enable);
void TfLiteInterpreterOptionsSetEnableDelegateFallback(
    TfLiteInterpreterOptions *options, bool enable);
TfLiteStatus TfLiteInterpreterModifyGraphWithDelegate(
    const TfLiteInterpreter *interpreter, TfLiteDelegate *delegate);
TfLiteStatus TfLiteInterpreterEnsureTensorDataIsReadable(TfLiteInterpreter *interpreter, int index);
TfLiteXNNPackDelegateOptions TfLiteXNNPackDelegateOptionsDefault(void);
TfLiteDelegate *TfLiteXNNPackDelegateCreate(const TfLiteXNNPackDelegateOptions *options);
void TfLiteXNNPackDelegateDelete(TfLiteDelegate *delegate);

// Of the tensors, only inputs, outputs and constants have data.
TfLiteInterpreter *TfLiteInterpreterCreate(
    const TfLiteModel *model, const TfLiteInterpreterOptions *options);
TfLiteInterpreter *TfLiteInterpreterCreateWithSelectedOps(
    const TfLiteModel *model, const TfLiteInterpreterOptions *options);
void TfLiteInterpreterDelete(TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetInputTensorCount(const TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetOutputTensorCount(const TfLiteInterpreter *interpreter);
const int *TfLiteInterpreterInputTensorIndices(const TfLiteInterpreter *interpreter);
const int *TfLiteInterpreterOutputTensorIndices(const TfLiteInterpreter *interpreter);
int32_t TfLiteInterpreterGetInputTensorIndex(const TfLiteInterpreter *interpreter, int32_t input);
int32_t TfLiteInterpreterGetOutputTensorIndex(const TfLiteInterpreter *interpreter, int32_t output);
TfLiteTensor *TfLiteInterpreterGetTensor(const TfLiteInterpreter *interpreter, int index);
TfLiteTensor *TfLiteInterpreterGetInputTensor(const TfLiteInterpreter *interpreter, int32_t input);
const TfLiteTensor *TfLiteInterpreterGetOutputTensor(
    const TfLiteInterpreter *interpreter, int32_t output);
TfLiteStatus TfLiteInterpreterResizeInputTensor(
    TfLiteInterpreter *interpreter, int32_t input, const int *dims, int32_t rank);
TfLiteStatus TfLiteInterpreterSetCustomAllocationForTensor(
    TfLiteInterpreter *interpreter, int index, const TfLiteCustomAllocation *allocation,
    int64_t flags);
TfLiteStatus TfLiteInterpreterAllocateTensors(TfLiteInterpreter *interpreter);
TfLiteStatus TfLiteInterpreterInvoke(TfLiteInterpreter *interpreter);
TfLiteStatus TfLiteInterpreterResetVariableTensors(TfLiteInterpreter *interpreter);
TfLiteStatus TfLiteInterpreterCancel(const TfLiteInterpreter *interpreter);

// A runner must not be used after its interpreter is deleted.
int32_t TfLiteInterpreterGetSignatureCount(const TfLiteInterpreter *interpreter);
const char *TfLiteInterpreterGetSignatureKey(const TfLiteInterpreter *interpreter, int32_t index);
TfLiteSignatureRunner *TfLiteInterpreterGetSignatureRunner(
    const TfLiteInterpreter *interpreter, const char *key);
void TfLiteSignatureRunnerDelete(TfLiteSignatureRunner *runner);
size_t TfLiteSignatureRunnerGetInputCount(const TfLiteSignatureRunner *runner);
size_t TfLiteSignatureRunnerGetOutputCount(const TfLiteSignatureRunner *runner);
const char *TfLiteSignatureRunnerGetInputName(const TfLiteSignatureRunner *runner, int32_t input);
const char *TfLiteSignatureRunnerGetOutputName(const TfLiteSignatureRunner *runner, int32_t output);
TfLiteTensor *TfLiteSignatureRunnerGetInputTensor(TfLiteSignatureRunner *runner, const char *name);
const TfLiteTensor *TfLiteSignatureRunnerGetOutputTensor(
    const TfLiteSignatureRunner *runner, const char *name);
TfLiteStatus TfLiteSignatureRunnerResizeInputTensor(
    TfLiteSignatureRunner *runner, const char *name, const int *dims, int32_t rank);
TfLiteStatus TfLiteSignatureRunnerAllocateTensors(TfLiteSignatureRunner *runner);
TfLiteStatus TfLiteSignatureRunnerInvoke(TfLiteSignatureRunner *runner);
TfLiteStatus TfLiteSignatureRunnerCancel(TfLiteSignatureRunner *runner);

// A copy must be of exactly the tensor's size, except into a string tensor.
const char *TfLiteTypeGetName(TfLiteType kind);
TfLiteType TfLiteTensorType(const TfLiteTensor *tensor);
int32_t TfLiteTensorNumDims(const TfLiteTensor *tensor);
int32_t TfLiteTensorDim(const TfLiteTensor *tensor, int32_t axis);
size_t TfLiteTensorByteSize(const TfLiteTensor *tensor);
void *TfLiteTensorData(const TfLiteTensor *tensor);
const char *TfLiteTensorName(const TfLiteTensor *tensor);
TfLiteQuantizationParams TfLiteTensorQuantizationParams(const TfLiteTensor *tensor);
TfLiteStatus TfLiteTensorCopyFromBuffer(TfLiteTensor *tensor, const void *data, size_t size);
TfLiteStatus TfLiteTensorCopyToBuffer(const TfLiteTensor *tensor, void *data, size_t size);
TfLiteStatus TfLiteTensorRealloc(size_t size, TfLiteTensor *tensor);

// ResizeTensor takes over the array that it is given.
TfLiteIntArray *TfLiteIntArrayCreate(int size);
TfLiteIntArray *TfLiteIntArrayCopy(const TfLiteIntArray *array);
int TfLiteIntArrayEqual(const TfLiteIntArray *a, const TfLiteIntArray *b);
void TfLiteIntArrayFree(TfLiteIntArray *array);

// An operator must last until the interpreters that use it are made.
TfLiteOperator *TfLiteOperatorCreate(
    TfLiteBuiltinOperator builtin_code, const char *name, int version, void *user_data);
void TfLiteOperatorDelete(TfLiteOperator *op);
TfLiteBuiltinOperator TfLiteOperatorGetBuiltInCode(const TfLiteOperator *op);
const char *TfLiteOperatorGetCustomName(const TfLiteOperator *op);
int TfLiteOperatorGetVersion(const TfLiteOperator *op);
void *TfLiteOperatorGetUserData(const TfLiteOperator *op);
void TfLiteOperatorSetInit(
    TfLiteOperator *op, void *(*init)(TfLiteOpaqueContext *, const char *, size_t));
TfLiteStatus TfLiteOperatorSetInitWithData(
    TfLiteOperator *op, void *(*init)(void *, TfLiteOpaqueContext *, const char *, size_t));
void TfLiteOperatorSetFree(TfLiteOperator *op, void (*free)(TfLiteOpaqueContext *, void *));
TfLiteStatus TfLiteOperatorSetFreeWithData(
    TfLiteOperator *op, void (*free)(void *, TfLiteOpaqueContext *, void *));
void TfLiteOperatorSetPrepare(TfLiteOperator *op, TenrecLiteStep prepare);
TfLiteStatus TfLiteOperatorSetPrepareWithData(TfLiteOperator *op, TenrecLiteStepWithData prepare);
void TfLiteOperatorSetInvoke(TfLiteOperator *op, TenrecLiteStep invoke);
TfLiteStatus TfLiteOperatorSetInvokeWithData(TfLiteOperator *op, TenrecLiteStepWithData invoke);
void TfLiteOperatorSetInplaceOperator(TfLiteOperator *op, uint64_t flags);

// For the functions of an operator. An error's format is reported without its arguments.
TfLiteType TfLiteOpaqueTensorType(const TfLiteOpaqueTensor *tensor);
int32_t TfLiteOpaqueTensorNumDims(const TfLiteOpaqueTensor *tensor);
int32_t TfLiteOpaqueTensorDim(const TfLiteOpaqueTensor *tensor, int32_t axis);
size_t TfLiteOpaqueTensorByteSize(const TfLiteOpaqueTensor *tensor);
void *TfLiteOpaqueTensorData(const TfLiteOpaqueTensor *tensor);
const char *TfLiteOpaqueTensorName(const TfLiteOpaqueTensor *tensor);
TfLiteQuantizationParams TfLiteOpaqueTensorGetQuantizationParams(const TfLiteOpaqueTensor *tensor);
TfLiteStatus TfLiteOpaqueTensorCopyFromBuffer(
    TfLiteOpaqueTensor *tensor, const void *data, size_t size);
TfLiteStatus TfLiteOpaqueTensorCopyToBuffer(
    const TfLiteOpaqueTensor *tensor, void *data, size_t size);
int TfLiteOpaqueTensorIsVariable(const TfLiteOpaqueTensor *tensor);
TfLiteAllocationType TfLiteOpaqueTensorGetAllocationType(const TfLiteOpaqueTensor *tensor);
void TfLiteOpaqueTensorSetAllocationTypeToDynamic(TfLiteOpaqueTensor *tensor);
TfLiteQuantization TfLiteOpaqueTensorGetQuantization(const TfLiteOpaqueTensor *tensor);
int TfLiteOpaqueTensorGetStringCount(const TfLiteOpaqueTensor *tensor);
TfLiteStatus TfLiteOpaqueTensorGetString(
    const TfLiteOpaqueTensor *tensor, int index, const char **start, int *len);
TfLiteStatus TfLiteOpaqueTensorWriteStrings(
    TfLiteOpaqueTensor *tensor, const char *const *strings, int count, const int *lengths);
TfLiteStatus TfLiteOpaqueTensorWriteString(TfLiteOpaqueTensor *tensor, const char *string, int len);
int TfLiteOpaqueNodeNumberOfInputs(const TfLiteOpaqueNode *node);
const TfLiteOpaqueTensor *TfLiteOpaqueNodeGetInput(
    const TfLiteOpaqueContext *context, const TfLiteOpaqueNode *node, int index);
int TfLiteOpaqueNodeNumberOfOutputs(const TfLiteOpaqueNode *node);
TfLiteOpaqueTensor *TfLiteOpaqueNodeGetOutput(
    TfLiteOpaqueContext *context, const TfLiteOpaqueNode *node, int index);
void *TfLiteOpaqueNodeGetUserData(const TfLiteOpaqueNode *node);
TfLiteStatus TfLiteOpaqueNodeGetCustomInitialData(
    const TfLiteOpaqueNode *node, const void **data, int *size);
TfLiteStatus TfLiteOpaqueContextResizeTensor(
    TfLiteOpaqueContext *context, TfLiteOpaqueTensor *tensor, TfLiteIntArray *dims);
void TfLiteOpaqueContextReportError(TfLiteOpaqueContext *context, const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif
