# make            builds model.o and runtime.o
# make main       also builds main.c, or any other program in this folder, against them
# TARGET chooses the processor, by default this one. CFLAGS come last, so they override the flags above.
TARGET = $(TARGET_$(shell uname -m))

.DEFAULT_GOAL = all
.PHONY: all clean
.DELETE_ON_ERROR:
MAKEFLAGS += --no-builtin-rules

all: model.o runtime.o

model.o: $(PROGRAM)
runtime.o: $(RUNTIME)
model.o runtime.o:
	$(CC) -r -nostdlib $^ -o $@

$(PROGRAM): program/symbols.h
$(PROGRAM) $(RUNTIME): %.o: %.c $(wildcard runtime/*.h)
	$(CC) $(COMMON) $(TARGET) $(UNIT) $(CFLAGS) -Iruntime -c $< -o $@

%: %.c model.h model.o runtime.o
	$(CC) -O2 $(CFLAGS) -I. $< model.o runtime.o -o $@ $(LDFLAGS) -lm -pthread

clean:
	rm -f model.o runtime.o $(PROGRAM) $(RUNTIME)
