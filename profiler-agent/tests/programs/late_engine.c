// Works for a while, and only then loads its engine, which links a further library.
//
// build: $CC -shared -fPIC -DPHYSICS $SRC -o libphysics.so
// build: $CC -shared -fPIC -DENGINE $SRC -L. -lphysics -Wl,-rpath,'$ORIGIN' -o libengine.so
// build: $CC $SRC -Wl,-rpath,'$ORIGIN' -o late_engine
#include "burn.h"
#include <dlfcn.h>

#if defined(PHYSICS)

FRAME void physics_step(void) { BURN(300); }

#elif defined(ENGINE)

void physics_step(void);

FRAME void engine_run(void) {
  physics_step();
  KEEP;
}

#else

FRAME void show_menu(void) { BURN(300); }

int main(void) {
  show_menu();
  void (*run)(void) = (void (*)(void))dlsym(dlopen("libengine.so", RTLD_LAZY), "engine_run");
  run();
  return 0;
}

#endif
