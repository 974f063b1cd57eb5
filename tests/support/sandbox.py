"""A daemon process with caps on its memory and its CPU time, for calls that might crash, hang or print."""

import faulthandler
import gc
import multiprocessing
import os
import resource
import signal
import traceback

import psutil

MEMORY = 2 << 30
CPU_SECONDS = 8
PATIENCE = 300


class Sandbox:
    """One child serves many calls, as loading the engines is slow. If a call ends it, the next gets a new one."""

    def __init__(self, folder, prepare):
        self._output = folder / "output.txt"
        self._prepare = prepare
        self._child = None

    def call(self, function, *arguments):
        if self._child is None:
            self._start()
        self._pipe.send((function, arguments))
        try:
            if not self._pipe.poll(PATIENCE):
                os.kill(self._child.pid, signal.SIGXCPU)  # It prints where its threads are, and ends.
                self._child.join(PATIENCE)
                raise EOFError
            result, failure = self._pipe.recv()
        except EOFError:
            status = self.close()
            raise AssertionError(f"the child hung or died, status {status}: {self._output.read_text()}") from None
        printed = self._output.read_text()
        self._output.write_text("")
        assert failure is None, failure
        assert printed == ""
        return result

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._output.write_text("")
        self._pipe, far_end = context.Pipe()
        self._child = context.Process(target=_serve, args=(far_end, self._output, self._prepare), daemon=True)
        self._child.start()
        far_end.close()

    def close(self):
        if child := self._child:
            self._child = None
            child.kill()
            child.join()
        return child and child.exitcode


def _serve(pipe, output, prepare):
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    prepare()
    gc.freeze()
    faulthandler.register(signal.SIGXCPU, chain=True)
    _cap(resource.RLIMIT_CORE, 0)
    _cap(resource.RLIMIT_AS, psutil.Process().memory_info().vms + MEMORY)
    while True:
        gc.collect()
        function, arguments = pipe.recv()
        _cap(resource.RLIMIT_CPU, int(sum(os.times()[:2])) + CPU_SECONDS)
        try:
            pipe.send((function(*arguments), None))
        except BaseException:
            pipe.send((None, traceback.format_exc(limit=-12)))


def _cap(kind, most):
    resource.setrlimit(kind, (most, resource.getrlimit(kind)[1]))
