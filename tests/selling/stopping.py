import asyncio


async def stop(task):
    """Cancel a task, such as the one that `start` gives, and wait until it has ended."""
    task.cancel()
    await asyncio.wait([task])
