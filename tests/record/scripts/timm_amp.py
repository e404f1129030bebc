"""Training a timm model in mixed precision, with a gradient scaler and averaged weights."""

import timm
import timm.optim
import timm.utils
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
model = timm.create_model("test_vit", num_classes=10, img_size=32, depth=1).to(device)
average = timm.utils.ModelEmaV3(model)
optimizer = timm.optim.create_optimizer_v2(model, "adamw", lr=1e-4)
scaler, criterion = torch.amp.GradScaler(device), torch.nn.CrossEntropyLoss()
data = torch.utils.data.TensorDataset(torch.randn(64, 3, 32, 32), torch.randint(10, (64,)))
for _ in range(500):
    for images, labels in torch.utils.data.DataLoader(data, 4, shuffle=True):
        with torch.autocast(device, torch.float16):
            loss = criterion(model(images.to(device)), labels.to(device))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        average.update(model)
