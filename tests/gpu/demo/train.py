"""A small image classifier, written as people write one, for the demos of a whole job."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=100)
parser.add_argument("--keep-predictions", action="store_true")
args = parser.parse_args()
device = "cuda" if torch.cuda.is_available() else "cpu"


class Pictures(Dataset):
    def __len__(self):
        return 16_384

    def __getitem__(self, index):
        generator = torch.Generator().manual_seed(index)
        photo = torch.rand(1, 3, 160, 160, generator=generator)
        image = nn.functional.interpolate(photo, 64, mode="bicubic", antialias=True)[0]
        label = index % 10
        return image + label / 10, label


def block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


model = nn.Sequential(block(3, 32), block(32, 64), nn.Flatten(), nn.Linear(64 * 16 * 16, 10))
model.to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
loader = DataLoader(Pictures(), batch_size=32, shuffle=True)
predictions = []

for epoch in range(args.epochs):
    total_loss = 0.0
    for images, labels in loader:
        scores = model(images.to(device))
        loss = nn.functional.cross_entropy(scores, labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        total_loss += loss.item()
        if args.keep_predictions:
            predictions.append((images.to(device), scores.detach()))
    print(f"epoch {epoch}: loss {total_loss / len(loader):.3f}")
