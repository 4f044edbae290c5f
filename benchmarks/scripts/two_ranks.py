"""Training with DistributedDataParallel, for torchrun."""

import torch
import torch.utils.data.distributed
from common import Photos, read_arguments, small_model, train

if __name__ == "__main__":
    arguments = read_arguments()
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(torch.distributed.get_rank())
    photos = Photos(arguments)
    sampler = torch.utils.data.distributed.DistributedSampler(photos)
    loader = torch.utils.data.DataLoader(
        photos, arguments.batch_size, sampler=sampler, num_workers=1, persistent_workers=True
    )
    train(torch.nn.parallel.DistributedDataParallel(small_model()), loader, arguments.epochs)
    torch.distributed.destroy_process_group()
