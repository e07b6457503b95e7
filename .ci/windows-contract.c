// Runs the C API's yardstick, which is written for Linux, on tensorflow.dll:
//
//   contract.exe tensorflow.dll
//
// Compile it with the yardstick's folder on the include path, and with empty files for the headers that Windows lacks.

#include <malloc.h>
#include <process.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// <windows.h> would clash with the yardstick's names.
__declspec(dllimport) void *LoadLibraryA(const char *path);
__declspec(dllimport) void *GetProcAddress(void *library, const char *name);
#define dlopen(path, flags) LoadLibraryA(path)
#define dlsym GetProcAddress
#define dlerror() "the library does not load"

static const void *memmem(const void *text, size_t length, const void *part, size_t size) {
  for (size_t at = 0; at + size <= length; at++)
    if (memcmp(text + at, part, size) == 0) return text + at;
  return NULL;
}

#define mallopt(...)
struct mallinfo2 {
  size_t uordblks;
};

static struct mallinfo2 mallinfo2(void) {
  size_t used = 0;
  for (_HEAPINFO block = {0}; _heapwalk(&block) == _HEAPOK;) used += block._useflag == _USEDENTRY ? block._size : 0;
  return (struct mallinfo2){used};
}

// Only the yardstick's driver uses these, and ours takes its place.
#define fork() -1
#define setrlimit(...)
#define alarm(seconds)
#define waitpid(...)
#define WIFSIGNALED(status) 0
#define WTERMSIG(status) 0
#define WEXITSTATUS(status) 0
#define SIGALRM 0
#define strsignal(number) ""
#define realpath(...) NULL
#define main linux_main
#include "contract.c"
#undef main

// Each check has a process of its own, whose second argument is its name.
int main(int argc, char **argv) {
  int failed = 0;
  for (int i = 0; i < check_count; i++) {
    if (argc == 2 && _spawnl(_P_WAIT, argv[0], "contract", argv[1], checks[i].name, NULL) != 0) {
      printf("\nFAIL %s\n", checks[i].name);
      failed++;
    } else if (argc == 3 && same(argv[2], checks[i].name)) {
      verdict = stdout;
      load(argv[1]);
      st = TF_NewStatus();
      checks[i].body();
      return 0;
    }
  }
  if (argc != 2) return 2;
  printf("%d passed, %d failed\n", check_count - failed, failed);
  return failed > 0;
}
