// Counters, gauges and histograms, which only the program itself reads. The rest of TensorFlow's
// header of this name is in c_api.h.
#ifndef TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_
#define TENSORFLOW_C_EAGER_C_API_EXPERIMENTAL_H_

#include "tensorflow/c/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TFE_MonitoringBuckets TFE_MonitoringBuckets;
typedef struct TFE_MonitoringCounterCell TFE_MonitoringCounterCell;
typedef struct TFE_MonitoringIntGaugeCell TFE_MonitoringIntGaugeCell;
typedef struct TFE_MonitoringBoolGaugeCell TFE_MonitoringBoolGaugeCell;
typedef struct TFE_MonitoringStringGaugeCell TFE_MonitoringStringGaugeCell;
typedef struct TFE_MonitoringSamplerCell TFE_MonitoringSamplerCell;

#define TENREC_LABELS_0
#define TENREC_LABELS_1 TENREC_LABELS_0, const char *label1
#define TENREC_LABELS_2 TENREC_LABELS_1, const char *label2
#define TENREC_LABELS_3 TENREC_LABELS_2, const char *label3
#define TENREC_LABELS_4 TENREC_LABELS_3, const char *label4

// A metric of a KIND, with a cell for each N labels: TFE_MonitoringNewCounter1, and its
// TFE_MonitoringDeleteCounter1 and TFE_MonitoringGetCellCounter1. A cell lives as long as its metric.
#define TENREC_METRIC(KIND, N, ...) \
  typedef struct TFE_Monitoring##KIND##N TFE_Monitoring##KIND##N; \
  TFE_Monitoring##KIND##N *TFE_MonitoringNew##KIND##N( \
      __VA_ARGS__, TF_Status *status, const char *description TENREC_LABELS_##N); \
  void TFE_MonitoringDelete##KIND##N(TFE_Monitoring##KIND##N *metric); \
  TFE_Monitoring##KIND##Cell *TFE_MonitoringGetCell##KIND##N( \
      TFE_Monitoring##KIND##N *metric TENREC_LABELS_##N);
#define TENREC_METRICS(KIND, ...) \
  TENREC_METRIC(KIND, 0, __VA_ARGS__) \
  TENREC_METRIC(KIND, 1, __VA_ARGS__) \
  TENREC_METRIC(KIND, 2, __VA_ARGS__)

TENREC_METRICS(Counter, const char *name)
TENREC_METRICS(IntGauge, const char *name)
TENREC_METRICS(BoolGauge, const char *name)
TENREC_METRICS(StringGauge, const char *name)
TENREC_METRIC(StringGauge, 3, const char *name)
TENREC_METRIC(StringGauge, 4, const char *name)
TENREC_METRICS(Sampler, const char *name, TFE_MonitoringBuckets *buckets)

void TFE_MonitoringCounterCellIncrementBy(TFE_MonitoringCounterCell *cell, int64_t value);
int64_t TFE_MonitoringCounterCellValue(TFE_MonitoringCounterCell *cell);
void TFE_MonitoringIntGaugeCellSet(TFE_MonitoringIntGaugeCell *cell, int64_t value);
int64_t TFE_MonitoringIntGaugeCellValue(TFE_MonitoringIntGaugeCell *cell);
void TFE_MonitoringBoolGaugeCellSet(TFE_MonitoringBoolGaugeCell *cell, bool value);
bool TFE_MonitoringBoolGaugeCellValue(TFE_MonitoringBoolGaugeCell *cell);
void TFE_MonitoringStringGaugeCellSet(TFE_MonitoringStringGaugeCell *cell, const char *value);
// Fills an empty buffer with the text.
void TFE_MonitoringStringGaugeCellValue(TFE_MonitoringStringGaugeCell *cell, TF_Buffer *buf);
void TFE_MonitoringSamplerCellAdd(TFE_MonitoringSamplerCell *cell, double value);
// Fills an empty buffer with a `HistogramProto`.
void TFE_MonitoringSamplerCellValue(TFE_MonitoringSamplerCell *cell, TF_Buffer *buf);

TFE_MonitoringBuckets *TFE_MonitoringNewExponentialBuckets(double scale, double growth_factor,
                                                           int bucket_count);
void TFE_MonitoringDeleteBuckets(TFE_MonitoringBuckets *buckets);

#ifdef __cplusplus
}
#endif

#endif
