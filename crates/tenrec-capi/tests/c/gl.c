// A host's GL context from C, made with EGL. The few functions are declared here, so no header is needed.
#include <dlfcn.h>

#include "support.h"

#define GL(result, name, ...) ((result(*)())find(NULL, #name))(__VA_ARGS__)

enum { NONE = 0x3038, SURFACELESS = 0x31dd, MAJOR = 0x3098, MINOR = 0x30fb, ES = 0x30a0, DESKTOP = 0x30a2 };
enum { BUFFER = 0x8892, STATIC_DRAW = 0x88e4, TEXTURE = 0xde1, RGBA8 = 0x8058, RGBA = 0x1908, BYTE = 0x1401 };
enum { FRAMEBUFFER = 0x8d40, ATTACHMENT = 0x8ce0, BLEND = 0xbe2, SCISSOR = 0xc11, MASK = 0xc23, VIEWPORT = 0xba2 };

static void *find(void *unused, const char *name) {
  (void)unused;
  void *egl = dlopen("libEGL.so.1", RTLD_NOW);
  return ((void *(*)(const char *))dlsym(egl, "eglGetProcAddress"))(name);
}

static TFE_Context *hosted_context(int api, int major, int minor) {
  void *display = GL(void *, eglGetPlatformDisplay, SURFACELESS, NULL, NULL);
  EXPECT(GL(int, eglInitialize, display, NULL, NULL) && GL(int, eglBindAPI, api));
  void *gl = GL(void *, eglCreateContext, display, NULL, NULL, (int[]){MAJOR, major, MINOR, minor, NONE});
  EXPECT(gl && GL(int, eglMakeCurrent, display, NULL, NULL, gl));
  TFE_ContextOptions *options = TFE_NewContextOptions();
  Tenrec_ContextOptionsSetHostGpu(options, GET(Tenrec_NewHostGpuFromGl(find, NULL, st)));
  return GET(TFE_NewContext(options, st));
}

static void square_a_buffer(TFE_Context *context) {
  unsigned buffer;
  GL(void, glGenBuffers, 1, &buffer);
  GL(void, glBindBuffer, BUFFER, buffer);
  GL(void, glBufferData, BUFFER, 3 * sizeof(float), (float[]){1, 2, 3}, STATIC_DRAW);
  TFE_TensorHandle *x = GET(Tenrec_NewTensorHandleFromGlBuffer(context, buffer, TF_FLOAT, DIMS(3), st));
  DO(Tenrec_TensorHandleCopyToGlBuffer(GET(execute(op_of(context, "Square", x, NULL))), context, buffer, st));
  const float *numbers = GL(float *, glMapBufferRange, BUFFER, (size_t)0, 3 * sizeof(float), 1);
  EXPECT(numbers[0] == 1 && numbers[1] == 4 && numbers[2] == 9);
}

CASE(a_hosts_texture_is_squared_in_place) {
  TFE_Context *context = hosted_context(ES, 3, 0);
  unsigned char texels[8] = {255, 51, 0, 7, 102, 0, 255, 7};
  unsigned texture, framebuffer;
  GL(void, glGenTextures, 1, &texture);
  GL(void, glBindTexture, TEXTURE, texture);
  GL(void, glTexImage2D, TEXTURE, 0, RGBA8, 2, 1, 0, RGBA, BYTE, texels);
  GL(void, glGenFramebuffers, 1, &framebuffer);
  GL(void, glBindFramebuffer, FRAMEBUFFER, framebuffer);
  GL(void, glFramebufferTexture2D, FRAMEBUFFER, ATTACHMENT, TEXTURE, texture, 0);
  TFE_TensorHandle *x = GET(Tenrec_NewTensorHandleFromGlTexture(context, texture, 2, 1, 3, st));
  TFE_TensorHandle *square = GET(execute(op_of(context, "Square", x, NULL)));
  DO(Tenrec_TensorHandleCopyToGlTexture(square, context, texture, 2, 1, st));
  GL(void, glReadPixels, 0, 0, 2, 1, RGBA, BYTE, texels);
  EXPECT(!memcmp(texels, (unsigned char[]){255, 10, 0, 255, 41, 0, 255, 255}, 8));
}

static void keep_draw_buffers_apart(TFE_Context *context) {
  unsigned char masks[2][4];
  GL(void, glEnablei, BLEND, 0);
  GL(void, glEnablei, BLEND, 2);
  GL(void, glColorMaski, 0, 0, 0, 1, 0);
  GL(void, glColorMaski, 1, 1, 0, 0, 1);
  square_a_buffer(context);
  for (int at = 0; at < 3; at++) EXPECT(GL(char, glIsEnabledi, BLEND, at) == (at != 1));
  for (int at = 0; at < 2; at++) GL(void, glGetBooleani_v, MASK, at, masks[at]);
  EXPECT(!memcmp(masks, (char[]){0, 0, 1, 0, 1, 0, 0, 1}, 8) && !((int (*)(void))find(NULL, "glGetError"))());
}

CASE(each_draw_buffer_keeps_its_state) {
  keep_draw_buffers_apart(hosted_context(ES, 3, 2));
}

CASE(on_the_desktop_each_viewport_does_too) {
  TFE_Context *context = hosted_context(DESKTOP, 4, 3);
  const float before[2][4] = {{0.5, 1, 2, 3}, {4, 5, 6, 7}};
  float after[2][4];
  GL(void, glViewportArrayv, 0, 2, before);
  GL(void, glEnablei, SCISSOR, 0);
  keep_draw_buffers_apart(context);
  for (int at = 0; at < 2; at++) {
    GL(void, glGetFloati_v, VIEWPORT, at, after[at]);
    EXPECT(GL(char, glIsEnabledi, SCISSOR, at) == (at == 0));
  }
  EXPECT(!memcmp(before, after, sizeof after));
}
