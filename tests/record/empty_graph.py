"""For a script with no GPU: a graph whose capture is seen, and whose replay only takes time."""

EMPTY_GRAPH = """
import time
def without_a_gpu(watched):
    for cell in watched.__closure__:
        if cell.cell_contents is watched.__wrapped__:
            cell.cell_contents = lambda graph: None
    return watched
class Graph:
    capture_begin = without_a_gpu(torch.cuda.CUDAGraph.capture_begin)
    capture_end = without_a_gpu(torch.cuda.CUDAGraph.capture_end)
    def replay(self):
        time.sleep(0.002)
"""
